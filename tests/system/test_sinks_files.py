"""Sinks of plain files: concurrent writers, partition values, durability and lost files."""

import fcntl
import os
import re
import shutil
import subprocess
import threading

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from jobs import RUN_DATE, get_sorted_rows, read_directory, wait_for_exit
from servers import TIMEOUT_SECONDS
from sinks import NEXT_RUN_DATE, write_sink_pipeline

ROW_COUNT = 400
PARTITION_COUNT = 40


def write_racing_pipeline(job, path, mode):
    """The rows and partitions depend on `V`, which is not a parameter. Each value of `V` has its own history."""
    for v in (1, 2):
        (job.directory / f"{v}.csv").write_text(f"v\n{v}\n")
    steps = {"t": f"SELECT value AS id, v, value % {PARTITION_COUNT} + v AS part FROM range({ROW_COUNT}), s"}
    sinks = [{"from": "t", "path": path, "mode": mode, "partition_by": "part"}]
    job.write_pipeline(steps, history="history${env:V}", sources={"s": {"path": "${env:V}.csv"}}, sinks=sinks)


def start_racing_run(job, v):
    return job.start_command("run", job.pipeline_path, "--date", RUN_DATE, env={"V": str(v)})


def get_complete_result(table):
    """Asserts that `table` is the complete result for one value of `V`, and returns that value."""
    v = table["v"][0].as_py()
    assert sorted(get_sorted_rows(table, "id", "v")) == [(id_, v) for id_ in range(ROW_COUNT)]
    return v


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_concurrent_local_writers_leave_one_result(job, mode):
    write_racing_pipeline(job, "out/", mode)
    for process in [start_racing_run(job, v) for v in (1, 2)]:
        wait_for_exit(process)
    overwritten_v = 3 - get_complete_result(read_directory(job.directory / "out"))
    wait_for_exit(start_racing_run(job, overwritten_v))
    assert get_complete_result(read_directory(job.directory / "out")) == overwritten_v


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_interleaved_object_store_writers_leave_one_result(job, s3_directory, s3, proxy, mode):
    """The second run starts and finishes while the first is in the middle of its uploads."""
    write_racing_pipeline(job, f"{s3_directory}/out/", mode)
    is_paused, may_resume = threading.Event(), threading.Event()

    def pause_one_upload(method, path):
        if method == "PUT" and re.search("part(=|%3D)30/", path) and not is_paused.is_set():
            is_paused.set()
            may_resume.wait(TIMEOUT_SECONDS)

    proxy.inject_fault = pause_one_upload
    first_process = start_racing_run(job, 1)
    try:
        assert is_paused.wait(TIMEOUT_SECONDS)
        wait_for_exit(start_racing_run(job, 2))
    finally:
        may_resume.set()
    wait_for_exit(first_process)
    assert get_complete_result(read_directory(f"{s3_directory}/out", s3)) == 1


def test_other_host_replaces_partial_append_of_killed_run(job, s3_directory, s3, proxy):
    write_racing_pipeline(job, f"{s3_directory}/out/", "append")

    def kill_during_uploads(method, path):
        if method == "PUT" and re.search(r"part(=|%3D)(1[7-9]|[2-4]\d)/", path):
            process.kill()
            return 403

    proxy.inject_fault = kill_during_uploads
    process = start_racing_run(job, 1)
    wait_for_exit(process, expected_status=-9)
    assert 0 < read_directory(f"{s3_directory}/out", s3).num_rows < ROW_COUNT
    job.env.update(s3.env)
    wait_for_exit(start_racing_run(job, 2))
    assert get_complete_result(read_directory(f"{s3_directory}/out", s3)) == 2


def test_waits_for_lock_of_other_writer(job):
    write_sink_pipeline(job, "parquet", {"t": "SELECT 1 AS id"})
    lock_path = job.directory / "out/.graphcluster.lock"
    lock_path.parent.mkdir()
    with open(lock_path, "w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        process = job.start_command("run", job.pipeline_path)
        assert any("Step t" in line for line in process.stderr)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(timeout=1)
        assert os.listdir(lock_path.parent) == [lock_path.name]
    wait_for_exit(process)
    assert os.listdir(lock_path.parent) == ["job.graphcluster.parquet"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [("__HIVE_DEFAULT_PARTITION__", "denotes NULL"), ("☃" * 29, "263 bytes, but the limit is 255")],
)
def test_rejects_partition_value_before_publishing(job, value, expected):
    steps = {"t": f"SELECT * FROM (VALUES (1, NULL), (2, '{value}')) v (id, k)"}
    job.write_pipeline(
        steps, sinks=[{"from": "t", "path": "first.csv"}, {"from": "t", "path": "out/", "partition_by": "k"}]
    )
    message = job.run_pipeline(expected_status=1)
    assert expected in message and "Nothing was published" in message
    assert not (job.directory / "first.csv").exists() and not (job.directory / "out").exists()


def test_accepts_longest_partition_value(job):
    read_sink = write_sink_pipeline(job, "parquet", {"t": "SELECT 1 AS id, repeat('a', 253) AS k"}, partition_by="k")
    job.run_pipeline()
    assert get_sorted_rows(read_sink(), "k") == [("a" * 253,)]


def test_rejects_overlong_object_key(job, s3_directory):
    steps = {"t": "SELECT 1 AS id, " + ", ".join(f"repeat('x', 250) AS {name}" for name in "abcd")}
    job.write_pipeline(steps, sinks=[{"from": "t", "path": f"{s3_directory}/out/", "partition_by": list("abcd")}])
    assert "the limit in an object store is 854" in job.run_pipeline(expected_status=1)


@pytest.mark.parametrize("path", ["table/", "table/k=a/", "table/k=new/", "table/k=a/rows.parquet"])
def test_rejects_path_in_delta_table(job, path):
    write_deltalake(job.directory / "table", pa.table({"id": [1], "k": ["a"]}), partition_by="k")
    expected_paths = set((job.directory / "table").rglob("*"))
    job.write_pipeline({"t": "SELECT 2 AS id"}, sinks=[{"from": "t", "path": path}])
    assert "Delta table" in job.run_pipeline(expected_status=1)
    assert set((job.directory / "table").rglob("*")) == expected_paths


@pytest.mark.parametrize(
    "sink", [{}, {"mode": "append"}, {"mode": "replace_partition", "partition": {"day": "${run_date}"}}]
)
def test_run_restores_one_lost_file(job, sink):
    read_sink = write_sink_pipeline(job, "parquet", partition_by=["day", "id"], **sink)
    job.run_pipeline()
    job.run_pipeline(date=NEXT_RUN_DATE)
    expected = get_sorted_rows(read_sink(), "id", "day")
    assert "Skipped" in job.run_pipeline(date=NEXT_RUN_DATE)
    shutil.rmtree(job.directory / f"out/day={NEXT_RUN_DATE}/id=1")
    job.run_pipeline(date=NEXT_RUN_DATE)
    assert get_sorted_rows(read_sink(), "id", "day") == expected
    assert "Skipped" in job.run_pipeline(date=NEXT_RUN_DATE)


@pytest.mark.skipif(not shutil.which("strace"), reason="requires strace")
def test_each_rename_is_synced_before_next_history_record(job):
    sinks = [{"from": "t", "path": "a/b/", "partition_by": "id"}, {"from": "t", "path": "c/rows.csv"}]
    job.write_pipeline({"t": "SELECT value AS id, 1 AS v FROM range(2)"}, sinks=sinks)
    trace_path = job.directory / "trace"
    tracer = ["strace", "-f", "-y", "-o", trace_path, "-e", "trace=fsync,/^rename"]
    subprocess.run([*tracer, job.binary, "run", job.pipeline_path], check=True, timeout=TIMEOUT_SECONDS)
    synced_paths, unsynced_directories, targets = set(), set(), []
    for line in trace_path.read_text().splitlines():
        if match := re.search(r"fsync\(\d+<(.*?)>", line):
            synced_paths.add(match[1])
            unsynced_directories.discard(match[1])
        elif match := re.search(r'rename\w*\(.*?"(.*?)".*?"(.*?)"', line):
            source, target = match.groups()
            assert source in synced_paths and not (target.endswith(".json") and unsynced_directories), line
            unsynced_directories.update(str(path) for path in (job.directory / target).parents)
            targets.append(target)
    assert not unsynced_directories and targets[-1].endswith(".json")
    assert sum(not target.endswith(".json") for target in targets) == 3
