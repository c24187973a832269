"""Fault injection: each sink has either the old or the new result, and a rerun completes the publish."""

import contextlib
import itertools
import random
import subprocess
import threading
import time
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import RUN_DATE, get_sorted_rows, open_delta, read_delta, read_directory, wait_for_exit
from pyiceberg.catalog.sql import SqlCatalog
from servers import DROP_RESPONSE

ROW_COUNT = 3000
STEPS = {
    "t": f"SELECT value AS id, value % 3 AS part, $run_date AS day, md5(value || '') AS text FROM range({ROW_COUNT})",
}
CHECKS = [{"name": "last", "sql": "SELECT 1 FROM t WHERE id < 0"}]
REPLACE_RUN_DATE = {"mode": "replace_partition", "partition": {"day": "${run_date}"}}
# The object store client sends a request once and retries it ten times before it reports an error.
REQUEST_ATTEMPTS = 11


class SinkSet:
    """Writes a pipeline with one sink of each kind, some in S3. `self.sinks` maps names to (spec, read function)."""

    def __init__(self, job, s3_directory, s3, local_directory, **spec):
        catalog = {"uri": f"sqlite:///{local_directory}/catalog.db", "warehouse": f"{s3_directory}/warehouse"}

        def define_delta_sink(path, **sink):
            return {"path": path, "format": "delta", **sink}, lambda: read_delta(path, s3 if "://" in path else None)

        def define_directory_sink(path, **sink):
            return {"path": path, **sink}, lambda: read_directory(path, s3 if "://" in path else None)

        self.sinks = {
            "appended delta": define_delta_sink(f"{s3_directory}/appended", mode="append"),
            "daily delta": define_delta_sink(f"{s3_directory}/daily", **REPLACE_RUN_DATE),
            "latest delta": define_delta_sink(f"{local_directory}/overwritten"),
            "latest merged delta": define_delta_sink(f"{local_directory}/merged", mode="merge", key="id"),
            "appended iceberg": (
                {"catalog": "lake", "table": "a.t"},
                lambda: (
                    SqlCatalog("lake", **catalog, **s3.iceberg_properties)
                    .load_table("a.t")
                    .scan(selected_fields=("id", "part", "day"))
                    .to_arrow()
                ),
            ),
            "appended files": define_directory_sink(f"{s3_directory}/files/", mode="append", partition_by="part"),
            "latest files": define_directory_sink(f"{local_directory}/files/", partition_by="part"),
            "latest file": (
                {"path": f"{local_directory}/one.parquet"},
                lambda: pq.read_table(f"{local_directory}/one.parquet"),
            ),
        }
        sinks = [{"from": "t", **sink} for sink, _ in self.sinks.values()]
        job.write_pipeline(STEPS, checks=CHECKS, catalogs={"lake": {"type": "sql", **catalog}}, sinks=sinks, **spec)

    def find_updated_sinks(self, earlier_dates, run_date):
        """Asserts that no sink has a partial result, and returns the names of those that contain `run_date`."""
        updated_sinks = set()
        for name, (_, read) in self.sinks.items():
            counts = read().group_by(["part", "day"]).aggregate([("id", "count"), ("id", "count_distinct")])
            group_counts = get_sorted_rows(counts, "part", "day", "id_count", "id_count_distinct")
            assert all(row[2:] == (ROW_COUNT // 3, ROW_COUNT // 3) for row in group_counts), name
            is_overwritten = name.startswith("latest")
            old_dates = earlier_dates[-1:] if is_overwritten else earlier_dates
            new_dates = [run_date] if is_overwritten else [*earlier_dates, run_date]
            dates_by_part = [[row[1] for row in group_counts if row[0] == part] for part in range(3)]
            assert all(dates in (old_dates, new_dates) for dates in dates_by_part), name
            assert name.endswith("files") or dates_by_part[0] == dates_by_part[1] == dates_by_part[2], name
            updated_sinks.update([name] if dates_by_part == [new_dates] * 3 else [])
        return updated_sinks

    def is_complete(self, earlier_dates, run_date):
        return self.find_updated_sinks(earlier_dates, run_date) == set(self.sinks)


def get_next_date(run_dates):
    return str(date.fromisoformat(run_dates[-1]) + timedelta(days=1))


def wait_until_publishing(process):
    assert any("Check last passed" in line for line in process.stderr)


def test_rerun_completes_after_50_random_kills(job, s3_directory, s3):
    sink_set, run_dates, rng = SinkSet(job, s3_directory, s3, job.directory), [RUN_DATE], random.Random(0)
    job.run_pipeline()
    partial_count = 0
    for iteration in range(50):
        run_date = get_next_date(run_dates)
        process = job.start_command("run", job.pipeline_path, "--date", run_date)
        # Ten kills precede publishing. The others are timed from a sink's start, independently of machine speed.
        if iteration % 5:
            wait_until_publishing(process)
            for _ in range(rng.randrange(len(sink_set.sinks))):
                assert "Published" in process.stderr.readline()
        time.sleep(rng.uniform(0, 0.06 if iteration % 5 else 0.8) * rng.random())
        process.kill()
        process.communicate()
        partial_count += 0 < len(sink_set.find_updated_sinks(run_dates, run_date)) < len(sink_set.sinks)
        job.run_pipeline(date=run_date)
        assert sink_set.is_complete(run_dates, run_date)
        run_dates.append(run_date)
    assert partial_count >= 15
    assert open_delta(f"{s3_directory}/daily", s3).version() == 50, "a rerun must not repeat a commit"


@pytest.mark.parametrize("path_fragment", ["_delta_log/", "/metadata/", ".graphcluster."])
def test_lost_response_does_not_duplicate_commit(job, s3_directory, s3, proxy, path_fragment):
    sink_set, dropped_paths = SinkSet(job, s3_directory, s3, job.directory, retries=8, retry_delay="1ms"), set()

    def drop_response_once(method, path):
        if method == "PUT" and path_fragment in path and len(dropped_paths) < 4 and path not in dropped_paths:
            dropped_paths.add(path)
            return DROP_RESPONSE

    proxy.inject_fault = drop_response_once
    job.run_pipeline()
    assert dropped_paths and sink_set.is_complete([], RUN_DATE)
    dropped_paths.clear()
    job.run_pipeline(date=get_next_date([RUN_DATE]))
    assert dropped_paths and sink_set.is_complete([RUN_DATE], get_next_date([RUN_DATE]))


def test_recovers_from_server_restart(job, s3_directory, s3, proxy):
    sink_set = SinkSet(job, s3_directory, s3, job.directory, retries=5, retry_delay="1s")
    job.run_pipeline()
    restart = threading.Thread(target=s3.start)

    def restart_server_once(method, path):
        if method == "PUT" and "/daily/_delta_log" in path and restart.ident is None:
            s3.stop()
            restart.start()

    proxy.inject_fault = restart_server_once
    try:
        job.run_pipeline(date=get_next_date([RUN_DATE]))
    finally:
        restart.join()
    assert sink_set.is_complete([RUN_DATE], get_next_date([RUN_DATE]))


def test_retries_transient_but_not_permanent_error(job, s3_directory, proxy):
    job.write_pipeline(STEPS, sinks=[{"from": "t", "path": f"{s3_directory}/x.csv"}], retries=2, retry_delay="1ms")
    proxy.inject_fault = lambda method, path: 403 if method == "PUT" else None
    job.run_pipeline(expected_status=1)
    faults = iter(range(REQUEST_ATTEMPTS))
    proxy.inject_fault = lambda method, path: 503 if method == "PUT" and next(faults, None) is not None else None
    assert "attempt 1 failed" in job.run_pipeline()
    assert [run["attempts"] for run in job.read_history()] == [1, 2]


def fail_first_listing(proxy, prefix):
    """Responds 503 to all attempts of the next listing of `prefix`."""
    request_indices = itertools.count()

    def inject_fault(method, path):
        if "list-type" in path and prefix in path:
            return 503 if next(request_indices) < REQUEST_ATTEMPTS else None

    proxy.inject_fault = inject_fault


def test_retries_store_outage_during_planning(job, s3_directory, s3, proxy):
    path = f"{s3_directory.removeprefix('s3://')}/payments/0.parquet"
    pq.write_table(pa.table({"amount": [1, 2, 3]}), path, filesystem=s3.filesystem)
    # A path in a step's SQL is listed when that step is planned.
    steps = {
        "large": f"SELECT amount FROM '{s3_directory}/payments/' WHERE amount > 1",
        "total": "SELECT sum(amount) AS n FROM large",
    }
    job.write_pipeline(steps, sinks=[{"from": "total", "path": "out.csv"}], retries=1, retry_delay="1ms")

    fail_first_listing(proxy, "payments")
    message = job.run_command("validate", job.pipeline_path, expected_status=1)
    assert "steps[0].sql" in message and "503" in message and "steps[1]" not in message

    fail_first_listing(proxy, "payments")
    output = job.run_pipeline()
    assert "attempt 1 failed" in output and "steps[0].sql" in output
    assert [(run["status"], run["attempts"]) for run in job.read_history()] == [("succeeded", 2)]
    assert (job.directory / "out.csv").read_text() == "n\n5\n"


@contextlib.contextmanager
def mount_small_disk(directory):
    directory.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", directory], capture_output=True).returncode:
        pytest.skip("mounting a tmpfs requires root")
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def test_recovers_from_full_disk(job, s3_directory, s3):
    with mount_small_disk(job.directory / "disk") as disk:
        sink_set, run_dates = SinkSet(job, s3_directory, s3, disk), [RUN_DATE]
        job.run_pipeline()
        for free_bytes in (0, 40_000, 160_000, 300_000):
            with contextlib.suppress(OSError), open(disk / "filler", "wb", buffering=0) as filler:
                while True:
                    filler.write(bytes(4096))
            with open(disk / "filler", "r+b") as filler:
                filler.truncate((disk / "filler").stat().st_size - free_bytes)
            message = job.run_pipeline(date=get_next_date(run_dates), expected_status=1)
            assert "No space left" in message or "disk is full" in message
            (disk / "filler").unlink()
            assert not sink_set.is_complete(run_dates, get_next_date(run_dates))
            job.run_pipeline(date=get_next_date(run_dates))
            assert sink_set.is_complete(run_dates, get_next_date(run_dates))
            run_dates.append(get_next_date(run_dates))


def test_concurrent_runs_on_one_host_are_serialized(job, s3_directory, s3):
    sink_set = SinkSet(job, s3_directory, s3, job.directory)
    for process in [job.start_command("run", job.pipeline_path, "--date", RUN_DATE) for _ in range(2)]:
        wait_for_exit(process)
    assert sink_set.is_complete([], RUN_DATE) and job.read_statuses() == ["succeeded", "skipped"]


def test_concurrent_runs_on_several_hosts_publish_once(job, s3_directory, s3):
    """Each run has its own lock and history, so only the sinks' idempotency keys prevent duplicates."""
    spec = {"history": "${env:HOST_HISTORY}", "retries": 3, "retry_delay": "10ms"}
    sink_set, run_dates = SinkSet(job, s3_directory, s3, job.directory, **spec), []
    for run_date in (RUN_DATE, "2027-01-02", "2027-01-03"):
        arguments = ["run", job.pipeline_path, "--date", run_date]
        for process in [job.start_command(*arguments, env={"HOST_HISTORY": host}) for host in "abc"]:
            wait_for_exit(process)
        assert sink_set.is_complete(run_dates, run_date)
        run_dates.append(run_date)


def test_rerun_replaces_append_of_unfinished_run(job, s3_directory, s3, proxy):
    sinks = [
        {"from": "s", "path": path, "format": "delta", "mode": "append"} for path in ("first", f"{s3_directory}/second")
    ]
    job.write_pipeline(sources={"s": {"path": "in.csv"}}, sinks=sinks)
    (job.directory / "in.csv").write_text("n\n1\n2\n")
    proxy.inject_fault = lambda method, path: 403 if method == "PUT" else None
    job.run_pipeline(expected_status=1)
    proxy.inject_fault = lambda method, path: None
    (job.directory / "in.csv").write_text("n\n1\n3\n4\n")
    job.run_pipeline()
    for table in (read_delta(job.directory / "first"), read_delta(f"{s3_directory}/second", s3)):
        assert get_sorted_rows(table, "n") == [(1,), (3,), (4,)]
