"""The contents of each sink format after a run, as read by third-party libraries."""

import os
import resource
import shutil
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from jobs import RUN_DATE, get_sorted_rows, read_directory
from servers import wait_until
from sinks import CATALOGS, DEFAULT_PARAMS, DEFAULT_STEPS, NEXT_RUN_DATE, open_iceberg_catalog, write_sink_pipeline

ALL_TYPES_QUERY = """
    SELECT arrow_cast(4000000000, 'UInt32') AS "Big Id", arrow_cast('a', 'Dictionary(Int32, Utf8)') AS kind,
           CAST('b' AS VARCHAR) AS text, arrow_cast([0.5, 1.5], 'FixedSizeList(2, Float32)') AS embedding,
           TIMESTAMP '2027-01-01 10:00:00' AS at, CAST(1.25 AS DECIMAL(9, 2)) AS price, {'x': 1} AS pair,
           CAST(NULL AS INT) AS nothing"""


@pytest.mark.parametrize("partition_by", [[], ["id"]])
@pytest.mark.parametrize("sink_format", ["delta", "parquet", "csv", "jsonl"])
def test_overwrite_replaces_all_rows(job, sink_format, partition_by):
    read_sink = write_sink_pipeline(job, sink_format, partition_by=partition_by)
    job.run_pipeline()
    job.run_pipeline("--param", "v=1", "--param", "first=1")
    assert get_sorted_rows(read_sink(), "id", "v") == [(1, 1), (2, 1)]


@pytest.mark.parametrize("partition_by", [[], ["id", "day"]])
@pytest.mark.parametrize("sink_format", ["delta", "parquet"])
def test_replace_partition_keeps_other_partitions(job, sink_format, partition_by):
    read_sink = write_sink_pipeline(
        job, sink_format, mode="replace_partition", partition={"day": "${run_date}"}, partition_by=partition_by
    )
    job.run_pipeline()
    job.run_pipeline(date=NEXT_RUN_DATE)
    job.run_pipeline("--param", "first=5")
    expected = [(0, NEXT_RUN_DATE), (1, NEXT_RUN_DATE), (5, RUN_DATE), (6, RUN_DATE)]
    assert get_sorted_rows(read_sink(), "id", "day") == expected


@pytest.mark.parametrize("sink_format", ["delta", "parquet"])
def test_replace_partition_accepts_empty_result_and_rejects_outside_rows(job, sink_format):
    steps = {"t": "SELECT value AS id, $run_date + INTERVAL $v DAY AS day FROM range($first, 2)"}
    read_sink = write_sink_pipeline(
        job, sink_format, steps, mode="replace_partition", partition={"day": "${run_date}"}, allow_empty=True
    )
    job.run_pipeline()
    job.run_pipeline(date=NEXT_RUN_DATE)
    assert "2 rows outside the partition" in job.run_pipeline("--param", "v=1", expected_status=1)
    job.run_pipeline("--param", "first=2")
    assert get_sorted_rows(read_sink(), "id", "day") == [(0, NEXT_RUN_DATE), (1, NEXT_RUN_DATE)]


@pytest.mark.parametrize("partition_by", [[], ["day"]])
@pytest.mark.parametrize("sink_format", ["delta", "iceberg", "parquet", "csv"])
def test_append_is_idempotent(job, sink_format, partition_by):
    (job.directory / "in.csv").write_text("id\n1\n")
    steps = {"t": "SELECT id, $run_date AS day FROM s"}
    read_sink = write_sink_pipeline(
        job, sink_format, steps, {"s": {"path": "in.csv"}}, mode="append", partition_by=partition_by
    )
    job.run_pipeline()
    assert "from an earlier run" in job.run_pipeline("--force")
    os.rename(job.directory / ".graphcluster", job.directory / "old_state")
    job.run_pipeline()
    assert get_sorted_rows(read_sink(), "id", "day") == [(1, RUN_DATE)]
    (job.directory / "in.csv").write_text("id\n1\n2\n")
    job.run_pipeline()
    job.run_pipeline("--force")
    job.run_pipeline(date=NEXT_RUN_DATE)
    expected = [(1, RUN_DATE), (1, NEXT_RUN_DATE), (2, RUN_DATE), (2, NEXT_RUN_DATE)]
    assert get_sorted_rows(read_sink(), "id", "day") == expected


@pytest.mark.parametrize("sink_format", ["delta", "iceberg", "parquet"])
def test_only_external_commits_trigger_rerun(job, sink_format):
    steps = {"t": "SELECT count(*) AS id FROM own"}
    read_sink = write_sink_pipeline(job, sink_format, steps, {"own": None}, mode="append")
    job.run_pipeline()
    job.run_pipeline(date=NEXT_RUN_DATE)
    assert "skipped" in job.run_pipeline() and get_sorted_rows(read_sink(), "id") == [(0,), (1,)]
    external_rows = pa.table({"id": [7]})
    if sink_format == "delta":
        write_deltalake(job.directory / "out", external_rows, mode="append")
    elif sink_format == "iceberg":
        open_iceberg_catalog(job).load_table("a.t").append(external_rows)
    else:
        pq.write_table(external_rows, job.directory / "out/external.parquet")
    assert "succeeded" in job.run_pipeline() and "skipped" in job.run_pipeline()
    # The rerun counts the other date's row and the external one, and replaces its own earlier append.
    assert get_sorted_rows(read_sink(), "id") == [(1,), (2,), (7,)]


@pytest.mark.parametrize("sink_format", ["delta", "iceberg"])
def test_types_round_trip(job, sink_format):
    read_sink = write_sink_pipeline(job, sink_format, {"t": ALL_TYPES_QUERY}, mode="append")
    job.run_pipeline()
    job.run_pipeline(date=NEXT_RUN_DATE)
    actual = read_sink().to_pylist()
    expected = {"Big Id": 4000000000, "kind": "a", "text": "b", "embedding": [0.5, 1.5], "at": datetime(2027, 1, 1, 10)}
    assert actual == [{**expected, "price": 1.25, "pair": {"x": 1}, "nothing": None}] * 2
    address = {"path": "out"} if sink_format == "delta" else {"catalog": "lake", "table": "a.t"}
    job.write_pipeline(
        catalogs=CATALOGS, sources={"s": address}, sinks=[{"from": "s", "path": "back.parquet"}]
    ).run_pipeline()
    assert pq.read_table(job.directory / "back.parquet").to_pylist() == actual


@pytest.mark.parametrize("sink_format", ["delta", "iceberg"])
def test_validate_rejects_incompatible_schema(job, sink_format):
    write_sink_pipeline(job, sink_format, {"t": "SELECT 1 AS id, 2 AS v"}, mode="append")
    job.run_pipeline()
    for sql, expected in (("SELECT 1.5 AS id, 2 AS v", "Add a CAST"), ("SELECT 1 AS id", "the table's columns are")):
        write_sink_pipeline(job, sink_format, {"t": sql}, mode="append")
        assert expected in job.run_command("validate", job.pipeline_path, expected_status=1)
    read_sink = write_sink_pipeline(job, sink_format, {"t": "SELECT CAST(4 AS INT) AS v, 3 AS id"}, mode="append")
    job.run_pipeline(date=NEXT_RUN_DATE)
    assert get_sorted_rows(read_sink(), "id", "v") == [(1, 2), (3, 4)]


@pytest.mark.parametrize("sink_format", ["delta", "parquet"])
def test_overwrite_keeps_external_files(job, sink_format):
    external_files = ["notes.txt", "id=0/part-0.parquet", "id=9/job.parquet", "id=9/job2.graphcluster.parquet"]
    for name in external_files:
        (job.directory / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (job.directory / "out" / name).write_text("external")
    write_sink_pipeline(job, sink_format, partition_by="id")
    job.run_pipeline()
    assert ("keeps 3 files" in job.run_pipeline("--param", "first=3")) == (sink_format == "parquet")
    assert all((job.directory / "out" / name).read_text() == "external" for name in external_files)


def test_special_partition_values_round_trip(job):
    values = "VALUES (1, '../up'), (2, 'a=b/c%20 é'), (3, NULL), (4, '..')"
    read_sink = write_sink_pipeline(
        job, "parquet", {"t": f"SELECT * FROM ({values}) v (id, kind)"}, partition_by="kind"
    )
    job.run_pipeline()
    expected = [(1, "../up"), (2, "a=b/c%20 é"), (3, None), (4, "..")]
    assert get_sorted_rows(read_sink(), "id", "kind") == expected
    assert [tuple(row.values()) for row in job.run_sql(f"SELECT * FROM '{job.directory}/out' ORDER BY id")] == expected


@pytest.mark.parametrize("sink_format", ["delta", "iceberg", "parquet", "csv", "jsonl"])
def test_append_is_replaced_without_history(job, sink_format):
    steps = {
        "t": "SELECT id, '' AS a, '1.50' AS b, NULL::INT AS c, TIMESTAMP '2027-01-01 00:00:00.123456789' AS d FROM s"
    }
    read_sink = write_sink_pipeline(job, sink_format, steps, {"s": {"path": "in.csv"}}, mode="append")
    for text in ("id\n1\n", "id\n1\n\n", "id\n1\n2\n"):
        (job.directory / "in.csv").write_text(text)
        job.run_pipeline()
        shutil.rmtree(job.directory / ".graphcluster")
    assert get_sorted_rows(read_sink(), "id") == [(1,), (2,)]


def test_append_accepts_key(job):
    steps = {"t": "SELECT id, random() AS r FROM s"}
    read_sink = write_sink_pipeline(job, "delta", steps, {"s": {"path": "in.csv"}}, mode="append", key="id")
    for text in ("id\n1\n", "id\n1\n2\n"):
        (job.directory / "in.csv").write_text(text)
        job.run_pipeline()
    assert get_sorted_rows(read_sink(), "id") == [(1,), (2,)]


@pytest.mark.parametrize("name", ["store_id", "api_token"])
def test_different_parameters_append_again(job, name):
    job.write_pipeline(
        {"t": "SELECT 1 AS n"}, params={name: ""}, sinks=[{"from": "t", "path": "out/", "mode": "append"}]
    )
    output = job.run_pipeline("--param", f"{name}=2027") + job.run_pipeline("--param", f"{name}=2028")
    assert read_directory(job.directory / "out").num_rows == 2
    assert "***" not in output or name == "api_token"


@pytest.mark.parametrize("second_sink", [{"path": "out/"}, {"path": "out/r=eu/"}, {"path": "./out", "mode": "append"}])
def test_rejects_overlapping_sinks(job, second_sink):
    job.write_pipeline({"t": "SELECT 1 AS n"}, sinks=[{"from": "t", "path": "out/"}, {"from": "t", **second_sink}])
    assert "the same location" in job.run_pipeline(expected_status=2)


def test_directory_restores_deleted_partition_and_rejects_type_change(job):
    sink = {"mode": "replace_partition", "partition": {"day": "${run_date}"}}
    write_sink_pipeline(job, "parquet", {"t": "SELECT 1 AS id"}, **sink)
    job.run_pipeline()
    job.run_pipeline(date=NEXT_RUN_DATE)
    shutil.rmtree(job.directory / f"out/day={RUN_DATE}")
    assert "succeeded" in job.run_pipeline()
    write_sink_pipeline(job, "parquet", {"t": "SELECT 'a' AS id"}, **sink)
    assert "Add a CAST" in job.run_pipeline(expected_status=1)


def test_filter_matches_percent_encoded_partition(job):
    write_sink_pipeline(
        job, "parquet", {"t": "SELECT * FROM (VALUES (1, 'a+b'), (2, 'c'), (3, NULL)) v (id, k)"}, partition_by="k"
    )
    job.run_pipeline()
    for condition, expected_id in (("k = 'a+b'", 1), ("k = 'c'", 2), ("k IS NULL", 3)):
        assert job.run_sql(f"SELECT id FROM '{job.directory}/out' WHERE {condition}") == [{"id": expected_id}]


@pytest.mark.parametrize("sink_format", ["delta", "iceberg", "parquet"])
def test_partition_count_can_exceed_open_file_limit(job, sink_format):
    read_sink = write_sink_pipeline(
        job, sink_format, {"t": "SELECT value AS id, 1 AS v FROM range(300)"}, mode="append", partition_by="id"
    )
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        job.run_pipeline()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert get_sorted_rows(read_sink(), "id") == sorted([(n,) for n in range(300)], key=repr)


def test_uploads_partitions_concurrently_and_deletes_stale_ones(job, s3_directory, s3, proxy):
    job.write_pipeline(
        DEFAULT_STEPS,
        params=DEFAULT_PARAMS,
        sinks=[{"from": "t", "path": f"{s3_directory}/out/", "partition_by": "id"}],
    ).run_pipeline()
    started_uploads = set()

    def wait_for_both_uploads(method, path):
        if method == "PUT":
            started_uploads.add(path)
            wait_until(lambda: len(started_uploads) == 2, "both partition uploads")

    proxy.inject_fault = wait_for_both_uploads
    job.run_pipeline("--param", "first=5")
    assert get_sorted_rows(read_directory(f"{s3_directory}/out", s3), "id") == [(5,), (6,)]


@pytest.mark.parametrize("partition_by", [[], ["day"]])
def test_append_replaces_csv_with_reordered_columns(job, partition_by):
    for columns, row_count in (("value AS a, 7 AS b", 1), ("7 AS b, value AS a", 2), ("value + 0 AS a, 7 AS b", 3)):
        steps = {"t": f"SELECT $run_date AS day, {columns} FROM range({row_count})"}
        read_sink = write_sink_pipeline(job, "csv", steps, mode="append", partition_by=partition_by)
        job.run_pipeline()
    assert get_sorted_rows(read_sink(), "a", "b") == [(0, 7), (1, 7), (2, 7)]


@pytest.mark.parametrize("sink_format", ["jsonl", "csv", "delta"])
def test_append_replaces_non_finite_floats(job, sink_format):
    for row_count in (1, 2):
        steps = {"t": f"SELECT value AS id, 'NaN'::DOUBLE AS x, '-inf'::REAL AS y, 0.5 AS z FROM range({row_count})"}
        read_sink = write_sink_pipeline(job, sink_format, steps, mode="append")
        job.run_pipeline()
    assert get_sorted_rows(read_sink(), "id") == [(0,), (1,)]
