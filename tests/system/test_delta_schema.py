"""Writes to a Delta table keep its definition, and commit only values that can be read back."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from jobs import get_sorted_rows, open_delta
from sinks import write_sink_pipeline


@pytest.fixture
def table_path(job):
    """A table with a NOT NULL column, comments and a CHECK constraint."""
    schema = pa.schema(
        [
            pa.field("id", pa.int64(), False, {"comment": "the key"}),
            pa.field("x", pa.int64(), False, {"comment": "a count"}),
            pa.field("at", pa.timestamp("us", "UTC")),
        ]
    )
    write_deltalake(job.directory / "out", pa.table([[1], [1], [datetime.now(UTC)]], schema=schema))
    open_delta(job.directory / "out").alter.add_constraint({"positive": "x > 0"})
    return job.directory / "out"


def read_definition(table_path):
    table = open_delta(table_path)
    return table.schema().to_json(), repr(table.protocol()), table.metadata().configuration


def test_overwrite_keeps_table_definition(job, table_path):
    expected = read_definition(table_path)
    steps = {"t": "SELECT TIMESTAMP '2027-01-01 10:00:00' AS at, 5::INT AS x, 2::INT AS id"}
    read_sink = write_sink_pipeline(job, "delta", steps)
    job.run_pipeline()
    assert read_definition(table_path) == expected
    assert read_sink().to_pylist() == [{"id": 2, "x": 5, "at": datetime(2027, 1, 1, 10, tzinfo=UTC)}]


@pytest.mark.parametrize(
    ("sql", "sink", "expected"),
    [
        ("SELECT 1 AS id, 1 AS x", {}, "set overwrite_schema: true"),
        ("SELECT 'a' AS id, 1 AS x, now() AS at", {}, "set overwrite_schema: true"),
        ("SELECT 1 AS id, 1 AS x, now() AS at", {"partition_by": "x"}, "set overwrite_schema: true"),
        ("SELECT 1 AS id", {"overwrite_schema": True}, "CHECK constraint positive"),
    ],
)
def test_validate_rejects_schema_change(job, table_path, sql, sink, expected):
    write_sink_pipeline(job, "delta", {"t": sql}, **sink)
    assert expected in job.run_command("validate", job.pipeline_path, expected_status=1)


def test_overwrite_schema_keeps_comments_and_constraints(job, table_path):
    steps = {"t": "SELECT 'a' AS id, 2 AS x, true AS flag"}
    read_sink = write_sink_pipeline(job, "delta", steps, overwrite_schema=True, partition_by="flag")
    job.run_pipeline()
    assert read_sink().to_pylist() == [{"id": "a", "x": 2, "flag": True}]
    table = open_delta(table_path)
    assert [(field.nullable, field.metadata) for field in table.schema().fields] == [
        (False, {"comment": "the key"}),
        (False, {"comment": "a count"}),
        (True, {}),
    ]
    assert table.metadata().partition_columns == ["flag"]
    assert "delta.constraints.positive" in table.metadata().configuration


@pytest.mark.parametrize(
    ("columns", "expected"), [("1 AS id, 0 AS x", "positive (x > 0) fails for 1 row"), ("NULL AS id, 1 AS x", "'id'")]
)
def test_violated_constraint_publishes_no_sink(job, table_path, columns, expected):
    sinks = [{"from": "t", "path": path, "format": "delta"} for path in ("first", "out")]
    job.write_pipeline({"t": f"SELECT {columns.replace('NULL', 'NULL::BIGINT')}, now() AS at"}, sinks=sinks)
    assert expected in job.run_pipeline(expected_status=1)
    assert not (job.directory / "first").exists()


def test_nested_types_round_trip(job):
    columns = """
        map(['a'], [arrow_cast(4000000000, 'UInt32')]) AS wide,
        [map([arrow_cast(200, 'UInt8')], [named_struct('n', arrow_cast(60000, 'UInt16'))])] AS nested,
        arrow_cast([arrow_cast(200, 'UInt8')], 'ListView(UInt8)') AS view
    """
    read_sink = write_sink_pipeline(job, "delta", {"t": f"SELECT {columns}"}, mode="append")
    job.run_pipeline()
    job.run_pipeline("--param", "v=1")
    expected = {"wide": [("a", 4000000000)], "nested": [[(200, {"n": 60000})]], "view": [200]}
    assert read_sink().to_pylist() == [expected] * 2
    assert job.run_sql(f"SELECT wide['a'] AS a FROM '{job.directory}/out'") == [{"a": 4000000000}] * 2


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("X'00ff41'", "binary column p cannot partition"),
        ("''", "cannot distinguish from NULL"),
        ("'__HIVE_DEFAULT_PARTITION__'", "cannot distinguish from NULL"),
        ("repeat('☃', 40)", "is too long"),
        ("arrow_cast(2000000000, 'Date32')", "outside the years 1 to 9999"),
    ],
)
def test_rejects_partition_value_that_cannot_be_read_back(job, value, expected):
    write_sink_pipeline(job, "delta", {"t": f"SELECT 1 AS id, {value} AS p"}, partition_by="p")
    assert expected in job.run_pipeline(expected_status=1)
    assert not (job.directory / "out").exists()


def test_null_partition_differs_from_text(job):
    steps = {"t": "SELECT * FROM (VALUES (1, NULL), (2, 'null'), (3, 'a/b c%20é')) v (id, p)"}
    read_sink = write_sink_pipeline(job, "delta", steps, partition_by="p")
    job.run_pipeline()
    assert get_sorted_rows(read_sink(), "id", "p") == [(1, None), (2, "null"), (3, "a/b c%20é")]
    write_sink_pipeline(job, "delta", {"t": "SELECT 4 AS id, '' AS p"}, mode="append")
    assert "cannot distinguish from NULL" in job.run_pipeline(expected_status=1)
