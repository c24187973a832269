"""Values read from Iceberg tables with schema evolution, imported files, filters and delete files."""

import math
import struct
import zlib
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from iceberg_tables import (
    DeleteManifestWriter,
    commit_data_files,
    commit_delete_files,
    convert_to_tuples,
    create_iceberg_table,
    describe_file,
    edit_metadata,
    list_data_paths,
    read_all_rows,
    run_queries,
    select_ids,
    write_equality_deletes,
    write_parquet_file,
    write_position_deletes,
)
from pyiceberg import transforms
from pyiceberg.avro.file import AvroOutputFile
from pyiceberg.manifest import DataFileContent, FileFormat, manifest_entry_schema_with_data_file
from pyiceberg.manifest import data_file_with_partition as build_data_file_type
from pyiceberg.types import DoubleType, LongType
from pyroaring import BitMap64
from sinks import CATALOGS, ICEBERG_TABLE, summarize_source

NAME_MAPPING_PROPERTY = "schema.name-mapping.default"


@pytest.mark.parametrize("partition_by", [[], ["n"], [("n", transforms.TruncateTransform(7))]], ids=str)
def test_filters_widened_column(job, partition_by):
    data = pa.table({"id": [1, 2], "n": pa.array([10, 20], pa.int32()), "x": pa.array([0.5, 1.5], pa.float32())})
    table = create_iceberg_table(job, data.schema, partition_by)
    table.append(data)
    with table.update_schema() as schema:
        schema.update_column("n", LongType()).update_column("x", DoubleType())
    table.append(pa.table({"id": [3, 4], "n": [10, 6_000_000_000], "x": [2.5, 3.5]}))
    expected = {
        "n >= 10": [1, 2, 3, 4],
        "n = 10": [1, 3],
        "n > 10": [2, 4],
        "n <= 20": [1, 2, 3],
        "n < 5000000000": [1, 2, 3],
        "n > -5000000000": [1, 2, 3, 4],
        "x > 1": [2, 3, 4],
    }
    assert select_ids(job, expected) == expected


def test_reads_evolved_nested_fields(job):
    data = pa.table({"id": [1, 2], "pair": [{"x": 1, "y": 2}, None], "items": [[{"a": 3, "b": 4}], []]})
    table = create_iceberg_table(job, data.schema)
    table.append(data)
    first_snapshot = {**ICEBERG_TABLE, "version": table.current_snapshot().snapshot_id}
    with table.update_schema() as schema:
        schema.delete_column("pair.x").rename_column("items.a", "c").move_first("items.b")
    with table.update_schema() as schema:
        schema.add_column(("pair", "x"), LongType())
    assert read_all_rows(job) == [(1, {"y": 2, "x": None}, [{"b": 4, "c": 3}]), (2, None, [])]
    assert read_all_rows(job, first_snapshot) == convert_to_tuples(data)


def test_reads_table_after_partition_column_is_dropped(job):
    data = pa.table({"id": [1, 2], "kind": ["a", "b"]})
    table = create_iceberg_table(job, data.schema, ["kind"])
    table.append(data)
    with table.update_spec() as spec:
        spec.remove_field("kind")
    with table.update_schema() as schema:
        schema.delete_column("kind")
    table.append(pa.table({"id": [3]}))
    assert select_ids(job, ["true", "id > 1"]) == {"true": [1, 2, 3], "id > 1": [2, 3]}


def test_schema_change_is_a_new_source_version(job):
    table = create_iceberg_table(job, pa.schema({"a": pa.int64(), "b": pa.int64()}))
    table.append(pa.table({"a": [1], "b": [2]}))
    job.write_pipeline(catalogs=CATALOGS, sources={"s": ICEBERG_TABLE}, sinks=[{"from": "s", "path": "o.csv"}])
    job.run_pipeline()
    with table.update_schema() as schema:
        schema.delete_column("b")
    job.run_pipeline()
    assert (job.directory / "o.csv").read_text().split() == ["a", "1"]
    assert "Skipped" in job.run_pipeline()


def test_reads_imported_files(job):
    data = pa.table(
        {
            "id": [1, 2],
            "embedding": pa.array([[1.0, 2.0], None], pa.list_(pa.float32())),
            "point": [{"x": 1, "tags": ["a"]}, {"x": None, "tags": []}],
            "counts": pa.array([[("a", {"n": 1})], []], pa.map_(pa.string(), pa.struct({"n": pa.int64()}))),
            "unsigned": pa.array([7, None], pa.uint32()),
            "small": pa.array([-7, 7], pa.int16()),
            "local_time": pa.array([datetime(2026, 1, 1), datetime(1, 1, 1)], pa.timestamp("ms")),
            "instant": pa.array([datetime(2026, 1, 1, tzinfo=UTC), None], pa.timestamp("ms", "UTC")),
            "clock": [time(1, 2), None],
            "price": pa.array([Decimal("-1.50"), None], pa.decimal128(9, 2)),
            "category": pa.array(["x", "y"], pa.large_string()),
            "payload": [b"\x00\xff", b""],
        }
    )
    table = create_iceberg_table(job, data.schema)
    pq.write_table(data.select(data.column_names[::-1]), job.directory / "imported.parquet")
    table.add_files([str(job.directory / "imported.parquet")])
    with table.update_schema() as schema:
        schema.rename_column("embedding", "vector")
    assert read_all_rows(job) == convert_to_tuples(data)
    expected = {"local_time > '2025-01-01'": [1], "instant = '2026-01-01T00:00:00Z'": [1], "unsigned = 7": [1]}
    assert select_ids(job, expected) == expected


def test_reads_imported_int96_timestamps(job):
    times = [datetime(9999, 12, 31, tzinfo=UTC), datetime(1900, 1, 1, 0, 0, 0, 5, tzinfo=UTC)]
    data = pa.table({"id": [1, 2], "history": [times, []], "valid_to": times})
    table, path = create_iceberg_table(job, data.schema), job.directory / "spark.parquet"
    pq.write_table(data, path, use_deprecated_int96_timestamps=True, store_schema=False)
    commit_data_files(table, [describe_file(path, 2)])
    assert read_all_rows(job) == convert_to_tuples(data)
    assert run_queries(job, ["SELECT id FROM s WHERE valid_to > '2027-01-01T00:00:00Z'"]) == [[(1,)]]


@pytest.mark.parametrize(
    ("stored_columns", "expected_message"),
    [
        ({"N": [1]}, "the file's field N has no field id"),
        ({"n": [1.5]}, "the field n is int in the table, but Float64 in the file"),
        ({"n": pa.array([4_000_000_000], pa.uint32())}, "4000000000"),
    ],
)
def test_rejects_imported_column_that_does_not_match(job, stored_columns, expected_message):
    properties = {NAME_MAPPING_PROPERTY: '[{"field-id": 1, "names": ["n"]}]'}
    table = create_iceberg_table(job, pa.schema({"n": pa.int32()}), properties=properties)
    file = write_parquet_file(job, pa.table(stored_columns))
    commit_data_files(table, [file])
    message = summarize_source(job, ICEBERG_TABLE, expected_status=1)
    assert expected_message in message and file.file_path in message


def test_reads_partition_values_absent_from_data_files(job):
    """Tables migrated from Hive have this layout."""
    schema = pa.schema({"id": pa.int64(), "run-date": pa.date32(), "région": pa.string(), "rate": pa.decimal128(9, 2)})
    table = create_iceberg_table(job, schema, schema.names[1:])
    partitions = [(1, "x", Decimal("-1.50")), (None, None, None), (2, "y", Decimal("2.00"))]
    files = [write_parquet_file(job, pa.table({"id": [n]}), [1], partition) for n, partition in enumerate(partitions)]
    commit_data_files(table, files)
    assert read_all_rows(job)[:2] == [(0, date(1970, 1, 2), "x", Decimal("-1.50")), (1, None, None, None)]
    Path(files[2].file_path).write_text("Invalid Parquet: the scan must prune this partition.")
    expected = {"\"région\" = 'x'": [0], "\"run-date\" < '1970-01-03'": [0]}
    assert select_ids(job, expected) == expected


EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
AWKWARD_ROWS = pa.table(
    {
        "id": range(7),
        "n": [-(2**62), -5, 0, 9, 10, 2**63 - 1, None],
        "x": [1.0, math.nan, 1.0, -math.inf, -0.0, math.nan, None],
        "word": ["", "a", "ab" * 3000, "b", "ä€", "\U0001f600" * 40, None],
        "instant": [*(EPOCH + timedelta(days=days, microseconds=-1) for days in (-400, 0, 1, 32, 20000, 2e6)), None],
    }
)
AWKWARD_LITERALS = {
    "n": ["-9223372036854775808", "-5", "9", "10", "9223372036854775807"],
    "x": ["1.0", "'NaN'::DOUBLE"],
    "word": ["''", "'abab'", "'b'", "'ä€'"],
    "instant": ["'1969-12-31T23:59:59.999999Z'", "'1970-01-01T23:59:59.999999Z'", "'1970-02-01T00:00:00Z'"],
}


@pytest.mark.parametrize(
    "partition_by",
    [
        [],
        ["n", "instant"],
        [("n", transforms.TruncateTransform(10)), ("word", transforms.TruncateTransform(1))],
        [("n", transforms.BucketTransform(4)), ("word", transforms.BucketTransform(4))],
        [("instant", transforms.DayTransform())],
        [("instant", transforms.MonthTransform())],
    ],
    ids=str,
)
def test_pruning_keeps_all_matching_rows(job, partition_by):
    properties = {"write.parquet.row-group-limit": "3"}
    table = create_iceberg_table(job, AWKWARD_ROWS.schema, partition_by, properties=properties)
    table.append(AWKWARD_ROWS[:5])
    table.append(AWKWARD_ROWS[5:])
    conditions = [
        f"{column} {operator} {literal}"
        for column, literals in AWKWARD_LITERALS.items()
        for literal in literals
        for operator in ("=", "<>", "<", "<=", ">", ">=")
    ]
    # An aggregate's FILTER clause is not pushed down.
    aggregates = ", ".join(
        f"array_agg(id) FILTER (WHERE {condition}) AS ids_{index}" for index, condition in enumerate(conditions)
    )
    selections = " UNION ALL ".join(
        f"SELECT {index} AS i, id FROM s WHERE {condition}" for index, condition in enumerate(conditions)
    )
    queries = [f"SELECT {aggregates} FROM s", selections, "SELECT id FROM s WHERE isnan(x)"]
    [expected_ids], selected_rows, nan_rows = run_queries(job, queries)
    assert nan_rows == [(1,), (5,)]
    for index, condition in enumerate(conditions):
        assert sorted(row[1] for row in selected_rows if row[0] == index) == sorted(expected_ids[index] or []), (
            condition
        )


def test_filters_skip_data_files_by_their_bounds(job):
    table = create_iceberg_table(job, pa.schema({"id": pa.int64(), "word": pa.string()}))
    table.append(pa.table({"id": [1, 2], "word": ["a", "b"]}))
    Path(list_data_paths(table)[0].removeprefix("file://")).write_text("Invalid Parquet: the scan must skip it.")
    table.append(pa.table({"id": [3], "word": ["c"]}))
    assert select_ids(job, ["id > 2", "word = 'c'"]) == {"id > 2": [3], "word = 'c'": [3]}


def test_applies_position_deletes_to_pruned_row_groups(job):
    data = pa.table({"id": range(1000)})
    table = create_iceberg_table(job, data.schema, properties={"write.parquet.row-group-limit": "100"})
    table.append(data)
    deleted_ids = [0, 99, 100, 251, 700, 999]
    commit_delete_files(table, [write_position_deletes(job, list_data_paths(table)[0], deleted_ids)])
    live_ids = [n for n in range(1000) if n not in deleted_ids]
    expected = {f"id >= {start}": [n for n in live_ids if n >= start] for start in (0, 250, 700)}
    assert select_ids(job, expected) == expected
    assert run_queries(job, ["SELECT count(*) AS n FROM s"]) == [[(len(live_ids),)]]


class DeletionVectorManifestWriter(DeleteManifestWriter):
    """Adds the fields of format version 3, which locate a deletion vector."""

    def new_writer(self):
        data_file_type = build_data_file_type(self._spec.partition_type(self._schema), 3)
        schema = manifest_entry_schema_with_data_file(3, data_file_type)
        return AvroOutputFile(self._output_file, schema, "manifest_entry", metadata=self._meta)


def test_applies_deletion_vector(job):
    table = create_iceberg_table(job, pa.schema({"n": pa.int64()}))
    table.append(pa.table({"n": [1, 2, 4, 8]}))
    body = bytes.fromhex("d1d33964") + BitMap64([1, 3]).serialize()
    blob, path = struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body)), job.directory / "d.puffin"
    path.write_bytes(b"PFA1" + blob)
    location = {
        "referenced_data_file": list_data_paths(table)[0],
        "content_offset": 4,
        "content_size_in_bytes": len(blob),
    }
    file_type = {"content": DataFileContent.POSITION_DELETES, "file_format": FileFormat.PUFFIN}
    file = describe_file(path, 2, _table_format_version=3, **file_type, **location)
    commit_delete_files(table, [file], DeletionVectorManifestWriter)
    with edit_metadata(table) as metadata:
        metadata.update({"format-version": 3, "next-row-id": 0})
    assert summarize_source(job, ICEBERG_TABLE) == "5,2"
    path.write_bytes(b"PFA1" + blob[:-5] + b"\x01" + blob[-4:])
    assert "cannot apply the deletes" in summarize_source(job, ICEBERG_TABLE, "n > 0", expected_status=1)


def test_applies_equality_deletes_after_schema_evolution(job):
    data = pa.table({"id": [1, 2, 3, 4], "part": pa.array([1, 1, 1, 2], pa.int32()), "key": ["a", None, "c", "a"]})
    table = create_iceberg_table(job, data.schema, ["part"])
    table.append(data)
    with table.update_schema() as schema:
        schema.update_column("part", LongType())
    commit_delete_files(table, [write_equality_deletes(job, pa.table({"key": ["a", None]}), [3], partition=[1])])
    table.append(pa.table({"id": [5], "part": [1], "key": ["a"]}))
    with table.update_schema() as schema:
        schema.delete_column("key")
    assert select_ids(job, ["true", "part = 1"]) == {"true": [3, 4, 5], "part = 1": [3, 5]}


def test_applies_many_equality_deletes(job):
    """Evaluating a predicate for each delete would exceed the timeout."""
    data = pa.table({"n": range(300_000)})
    table = create_iceberg_table(job, data.schema)
    table.append(data)
    key_ranges = [range(start, len(data), 3) for start in (0, 1)]
    commit_delete_files(table, [write_equality_deletes(job, pa.table({"n": keys}), [1]) for keys in key_ranges])
    assert summarize_source(job, ICEBERG_TABLE) == f"{sum(range(2, len(data), 3))},100000"
