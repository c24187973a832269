"""A second append for one run date replaces the first, in each sink format."""

import os
import shutil
from pathlib import Path

import pytest
from jobs import RUN_DATE, get_sorted_rows, read_directory
from sinks import CATALOGS, ICEBERG_TABLE, NEXT_RUN_DATE, write_sink_pipeline

TABLE_FORMATS = ["delta", "iceberg", "parquet"]
CSV_SOURCE = {"s": {"path": "in.csv"}}


def run_with_input(job, text, *arguments, **options):
    (job.directory / "in.csv").write_text(text)
    return job.run_pipeline(*arguments, **options)


@pytest.mark.parametrize("partition_by", [[], ["id"]])
@pytest.mark.parametrize("sink_format", [*TABLE_FORMATS, "csv"])
def test_second_append_replaces_changed_and_removed_rows(job, sink_format, partition_by):
    steps = {"t": "SELECT id, v, $run_date AS day FROM s"}
    read_sink = write_sink_pipeline(job, sink_format, steps, CSV_SOURCE, mode="append", partition_by=partition_by)
    run_with_input(job, "id,v\n1,9\n", date=NEXT_RUN_DATE)
    for rows in ([(1, 5), (2, 5)], [(1, 6), (3, 5)], [(1, 5), (2, 5)]):
        run_with_input(job, "id,v\n" + "".join(f"{id_},{v}\n" for id_, v in rows))
        expected = sorted([(*row, RUN_DATE) for row in rows] + [(1, 9, NEXT_RUN_DATE)])
        assert get_sorted_rows(read_sink(), "id", "v", "day") == expected


@pytest.mark.parametrize("sink_format", TABLE_FORMATS)
def test_second_append_keeps_duplicate_rows(job, sink_format):
    steps = {"t": "SELECT payer, amount FROM s WHERE day = $run_date"}
    read_sink = write_sink_pipeline(job, sink_format, steps, CSV_SOURCE, mode="append")
    text = f"day,payer,amount\n{RUN_DATE},a,5\n{NEXT_RUN_DATE},b,7\n"
    run_with_input(job, text)
    job.run_pipeline(date=NEXT_RUN_DATE)
    run_with_input(job, f"{text}{NEXT_RUN_DATE},a,5\n{NEXT_RUN_DATE},b,7\n", date=NEXT_RUN_DATE)
    assert get_sorted_rows(read_sink(), "payer", "amount") == [("a", 5), ("a", 5), ("b", 7), ("b", 7)]


@pytest.mark.parametrize("sink_format", TABLE_FORMATS)
def test_empty_second_append_removes_earlier_rows(job, sink_format):
    steps = {"t": "SELECT id FROM s WHERE id > 0"}
    read_sink = write_sink_pipeline(job, sink_format, steps, CSV_SOURCE, mode="append", allow_empty=True)
    run_with_input(job, "id\n1\n")
    run_with_input(job, "id\n2\n", date=NEXT_RUN_DATE)
    run_with_input(job, "id\n0\n")
    assert get_sorted_rows(read_sink(), "id") == [(2,)]


@pytest.mark.parametrize("sink_format", TABLE_FORMATS)
def test_renamed_step_does_not_append_again(job, sink_format):
    read_sink = write_sink_pipeline(job, sink_format, {"t": "SELECT 1 AS id"}, mode="append")
    job.run_pipeline()
    shutil.rmtree(job.directory / ".graphcluster")
    write_sink_pipeline(job, sink_format, {"renamed": "SELECT 1 AS id"}, mode="append", **{"from": "renamed"})
    job.run_pipeline()
    assert get_sorted_rows(read_sink(), "id") == [(1,)]


@pytest.mark.parametrize("sink_format", TABLE_FORMATS)
def test_anti_join_with_own_sink_keeps_earlier_rows(job, sink_format):
    steps = {"t": "SELECT id FROM s WHERE id NOT IN (SELECT id FROM own)"}
    read_sink = write_sink_pipeline(job, sink_format, steps, {**CSV_SOURCE, "own": None}, mode="append")
    run_with_input(job, "id\n1\n")
    run_with_input(job, "id\n1\n2\n", date=NEXT_RUN_DATE)
    run_with_input(job, "id\n1\n2\n3\n", date=NEXT_RUN_DATE)
    assert get_sorted_rows(read_sink(), "id") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("sink_format", TABLE_FORMATS)
def test_appends_of_two_steps_are_replaced_together(job, sink_format):
    read_sink = write_sink_pipeline(job, sink_format)
    address = {"delta": {"path": "out", "format": "delta"}, "iceberg": ICEBERG_TABLE, "parquet": {"path": "out/"}}
    steps = {"a": "SELECT 1 AS id, 10 AS v", "b": "SELECT CAST(NULL AS BIGINT) AS v, 2 AS id"}
    for step_names, expected in (("ab", [(1, 10), (2, None)]), ("ba", [(1, 10), (2, None)]), ("b", [(2, None)])):
        sinks = [{"from": name, "mode": "append", **address[sink_format]} for name in step_names]
        job.write_pipeline(steps, catalogs=CATALOGS, sinks=sinks).run_pipeline()
        assert get_sorted_rows(read_sink(), "id", "v") == expected


def test_rejects_appends_with_different_columns_to_one_table(job):
    sinks = [{"from": name, "path": "out/", "mode": "append"} for name in "ab"]
    job.write_pipeline({"a": "SELECT 1 AS id", "b": "SELECT 2 AS other"}, sinks=sinks)
    message = job.run_pipeline(expected_status=1)
    assert "'a' and 'b' are appended to the same table" in message and "Nothing was published" in message
    assert not (job.directory / "out").exists()


def test_unchanged_append_leaves_files_in_place(job):
    write_sink_pipeline(job, "parquet", {"t": "SELECT id FROM s"}, CSV_SOURCE, mode="append")
    run_with_input(job, "id\n1\n")
    [path] = (job.directory / "out").iterdir()
    inode = path.stat().st_ino
    assert "from an earlier run" in run_with_input(job, "id,unused\n1,2\n")
    assert list((job.directory / "out").iterdir()) == [path] and path.stat().st_ino == inode


@pytest.mark.parametrize(("step_name", "keeps_history"), [("t", False), ("renamed", True)])
def test_replaces_version_1_append(job, step_name, keeps_history):
    shutil.copytree(Path(__file__).parents[1] / "history-v1", job.directory, dirs_exist_ok=True)
    if not keeps_history:
        shutil.rmtree(job.directory / "history")
    output_directory = job.directory / "out"
    [file_name] = os.listdir(output_directory)
    # A table with version 1 markers may have several files for one run date.
    (output_directory / file_name.replace("b7ca212d0e3a", "ffffffffffff")).write_text("n\n2\n")
    sinks = [{"from": step_name, "path": "out/", "format": "csv", "mode": "append"}]
    job.write_pipeline({step_name: "SELECT $n + 4 AS n"}, history="history", params={"n": 1}, sinks=sinks)
    job.run_pipeline()
    assert os.listdir(output_directory) == [file_name]
    assert get_sorted_rows(read_directory(output_directory, format="csv"), "n") == [(5,)]
