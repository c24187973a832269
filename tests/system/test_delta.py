"""Delta sources and sinks, verified against the deltalake package."""

import os
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from delta_log import delete_first_and_third_row, write_commit
from deltalake import write_deltalake
from jobs import RUN_DATE, get_sorted_rows, open_delta
from sinks import NEXT_RUN_DATE, summarize_source, write_sink_pipeline


def test_merge_upserts_by_key(job):
    steps = {"t": 'SELECT value % 5 AS "Node.Id", $v AS "V" FROM range($first, $first + $v + 2)'}
    read_sink = write_sink_pipeline(job, "delta", steps, mode="merge", key="Node.Id")
    job.run_pipeline()
    job.run_pipeline("--param", "v=1", "--param", "first=1")
    assert "duplicated or NULL" in job.run_pipeline("--param", "v=4", expected_status=1)
    assert get_sorted_rows(read_sink(), "Node.Id", "V") == [(0, 0), (1, 1), (2, 1), (3, 1)]


def test_rejects_delta_table_as_plain_files(job):
    write_deltalake(job.directory / "out", pa.table({"id": [1]}))
    write_sink_pipeline(job, "parquet")
    assert "is a Delta table" in job.run_pipeline(expected_status=1)
    job.write_pipeline({"t": "SELECT * FROM s"}, sources={"s": {"path": "out", "format": "parquet"}})
    assert "is a Delta table" in job.run_pipeline(expected_status=1)


def test_time_travel_by_version_and_timestamp(job):
    for version, timestamp in enumerate(["2026-12-31T12:00", "2027-01-01T22:59", "2027-01-01T23:01"]):
        write_deltalake(job.directory / "in", pa.table({"n": [version]}), mode="overwrite")
        seconds = datetime.fromisoformat(timestamp).replace(tzinfo=UTC).timestamp()
        os.utime(job.directory / f"in/_delta_log/{version:020}.json", (seconds, seconds))
    assert open_delta(job.directory / "in").version() == 2
    assert summarize_source(job, {"path": "in"}) == "2,1"
    assert summarize_source(job, {"path": "in", "version": 0}) == "0,1"
    assert summarize_source(job, {"path": "in", "as_of": "${run_date}"}) == "1,1", "Berlin's day ends at 23:00 UTC"
    assert summarize_source(job, {"path": "in", "as_of": "2027-01-01T20:00:00Z"}) == "0,1"
    assert "the oldest version" in summarize_source(job, {"path": "in", "as_of": "2026-12-30"}, expected_status=1)
    assert "no version 9; the latest is 2" in summarize_source(job, {"path": "in", "version": 9}, expected_status=1)


@pytest.mark.parametrize(
    ("properties", "sql", "expected"),
    [
        ({}, "SELECT TIME '10:00:00' AS id", "Time64"),
        ({}, 'SELECT 1 AS a, 2 AS "A"', "uplicate"),
        ({"delta.appendOnly": "true"}, "SELECT 1 AS id", "append-only"),
    ],
)
def test_validate_rejects_unsupported_write(job, properties, sql, expected):
    write_deltalake(job.directory / "out", pa.table({"id": [1]}), configuration=properties)
    write_sink_pipeline(job, "delta", {"t": sql}, overwrite_schema=True)
    assert expected in job.run_command("validate", job.pipeline_path, expected_status=1)


def test_sink_inherits_table_partitioning(job):
    write_deltalake(job.directory / "out", pa.table({"id": [1], "day": [NEXT_RUN_DATE]}), partition_by=["day"])
    read_sink = write_sink_pipeline(
        job, "delta", {"t": "SELECT 2 AS id"}, mode="replace_partition", partition={"day": "${run_date}"}
    )
    job.run_pipeline()
    assert get_sorted_rows(read_sink(), "id", "day") == [(1, NEXT_RUN_DATE), (2, RUN_DATE)]
    write_sink_pipeline(job, "delta", {"t": "SELECT 3 AS id"}, overwrite_schema=True)
    job.run_pipeline()
    assert read_sink().to_pylist() == [{"id": 3}]


def test_new_table_warns_about_existing_parquet_files(job):
    (job.directory / "out").mkdir()
    pq.write_table(pa.table({"id": [1]}), job.directory / "out/old.parquet")
    write_sink_pipeline(job, "delta", mode="append")
    assert "had plain Parquet files" in job.run_pipeline()


def test_time_travel_after_log_cleanup(job):
    for n in (1, 2, 4):
        write_deltalake(job.directory / "in", pa.table({"n": [n]}), mode="append")
        if n == 2:
            open_delta(job.directory / "in").create_checkpoint()
    (job.directory / f"in/_delta_log/{0:020}.json").unlink()
    assert summarize_source(job, {"path": "in", "version": 1}) == "3,2"
    assert "no version 0; the latest is 2" in summarize_source(job, {"path": "in", "version": 0}, expected_status=1)


def test_read_applies_deletion_vector(job):
    table_path = job.directory / "in"
    write_deltalake(table_path, pa.table({"n": [1, 2, 4]}), configuration={"delta.enableDeletionVectors": "true"})
    delete_first_and_third_row(table_path, version=1)
    assert summarize_source(job, {"path": "in"}) == "2,1"


def test_validate_rejects_unsupported_writer_feature(job):
    write_deltalake(job.directory / "out", pa.table({"id": [1]}))
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["identityColumns"]}
    write_commit(job.directory / "out", 1, {"protocol": protocol})
    write_sink_pipeline(job, "delta", {"t": "SELECT 1 AS id"}, mode="append")
    assert "cannot write: identityColumns" in job.run_command("validate", job.pipeline_path, expected_status=1)


def test_read_rejects_unsupported_reader_feature(job):
    write_deltalake(job.directory / "in", pa.table({"n": [1]}))
    features = {"readerFeatures": ["typeWidening"], "writerFeatures": ["typeWidening"]}
    write_commit(job.directory / "in", 1, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    assert "cannot read: typeWidening" in summarize_source(job, {"path": "in"}, expected_status=1)


def test_time_travel_before_oldest_checkpoint(job):
    for version in range(4):
        write_deltalake(job.directory / "in", pa.table({"n": [version]}), mode="append")
        seconds = datetime(2026, 1, 1 + version, 12, tzinfo=UTC).timestamp()
        os.utime(job.directory / f"in/_delta_log/{version:020}.json", (seconds, seconds))
        if version == 2:
            open_delta(job.directory / "in").create_checkpoint()
    (job.directory / f"in/_delta_log/{0:020}.json").unlink()
    for day in ("2026-01-01", "2026-01-02"):
        assert "the oldest version, 2, was" in summarize_source(job, {"path": "in", "as_of": day}, expected_status=1)
    assert "the oldest version is 2" in summarize_source(job, {"path": "in", "version": 1}, expected_status=1)
    assert summarize_source(job, {"path": "in", "as_of": "2026-01-03"}) == "3,3"
