"""Scans of Delta tables: column resolution, statistics and deletion vectors."""

import math
from decimal import Decimal

import pyarrow as pa
import pytest
from delta_log import create_table, define_field, delete_first_and_third_row
from deltalake import write_deltalake
from jobs import get_sorted_rows
from sinks import write_sink_pipeline


def define_file_field(name, data_type, field_id):
    return pa.field(name, data_type, metadata={"PARQUET:field_id": str(field_id)})


def create_id_mapped_table(table_path):
    """The file's names are not the physical names, and its column `col-9` is not the column with id 9."""
    point_type = pa.struct([define_file_field("y", pa.int64(), 5), define_file_field("x", pa.int64(), 4)])
    item_type = pa.struct([define_file_field("text", pa.string(), 7)])
    file_schema = pa.schema(
        [
            define_file_field("b", pa.int64(), 1),
            define_file_field("a", pa.int64(), 2),
            define_file_field("point", point_type, 3),
            define_file_field("items", pa.list_(item_type), 6),
            define_file_field("col-9", pa.int64(), 8),
        ]
    )
    rows = [
        {"b": n, "a": 10 * n, "point": {"x": n, "y": -n}, "items": [{"text": f"t{n}"}], "col-9": 7} for n in (1, 2, 3)
    ]
    item = {"type": "struct", "fields": [define_field("label", "string", 7)]}
    fields = [
        define_field("a", "long", 1),
        define_field("b", "long", 2),
        define_field("point", [define_field("x", "long", 4), define_field("y", "long", 5)], 3),
        define_field("items", {"type": "array", "elementType": item, "containsNull": True}, 6),
        define_field("added", "long", 9),
    ]
    create_table(table_path, fields, pa.Table.from_pylist(rows, file_schema), maps_by_id=True)


@pytest.mark.parametrize("has_deletion_vector", [False, True])
def test_resolves_columns_by_field_id(job, has_deletion_vector):
    table_path = job.directory / "in"
    create_id_mapped_table(table_path)
    if has_deletion_vector:
        delete_first_and_third_row(table_path, version=1)
    expected = {"a": 2, "b": 20, "point": {"x": 2, "y": -2}, "items": [{"label": "t2"}], "added": None}
    for condition in ("a = 2", "b = 20", "point.y = -2"):
        assert job.run_sql(f"SELECT * FROM '{table_path}' WHERE {condition}") == [expected]
    assert job.run_sql(f"SELECT sum(point.x) AS x FROM '{table_path}'") == [{"x": 2 if has_deletion_vector else 6}]


def test_resolves_columns_in_any_letter_case(job):
    table_path = job.directory / "in"
    map_type = {"type": "map", "keyType": "string", "valueContainsNull": True}
    map_type["valueType"] = {"type": "struct", "fields": [define_field("n", "long")]}
    maps = pa.array([[("k", {"N": 3})]], pa.map_(pa.string(), pa.struct({"N": pa.int64()})))
    fields = [define_field("amount", "long"), define_field("m", map_type)]
    create_table(table_path, fields, pa.table({"Amount": [2], "M": maps}))
    assert job.run_sql(f"SELECT * FROM '{table_path}' WHERE amount > 1") == [{"amount": 2, "m": {"k": {"n": 3}}}]


@pytest.mark.parametrize(
    ("field_id", "expected"), [(None, "a data file has both Amount and AMOUNT"), (1, "has neither field ids nor")]
)
def test_rejects_unresolvable_column(job, field_id, expected):
    rows = pa.table({"Amount": [1], "AMOUNT": [2]})
    create_table(job.directory / "in", [define_field("amount", "long", field_id)], rows, maps_by_id=bool(field_id))
    assert expected in job.run_command("sql", f"SELECT * FROM '{job.directory}/in'", expected_status=1)


@pytest.mark.parametrize("maps_by_id", [False, True])
@pytest.mark.parametrize(
    "sink", [{"mode": "merge", "key": "id"}, {"mode": "replace_partition", "partition": {"id": 2}}]
)
def test_rewrite_keeps_values_of_resolved_columns(job, sink, maps_by_id):
    file_schema = pa.schema([define_file_field("ID", pa.int64(), 1), define_file_field("V", pa.int64(), 2)])
    fields = [define_field("id", "long", maps_by_id and 1), define_field("v", "long", maps_by_id and 2)]
    create_table(job.directory / "out", fields, pa.table([[1, 2], [10, 20]], schema=file_schema), maps_by_id)
    write_sink_pipeline(job, "delta", {"t": "SELECT 2 AS id, 21 AS v"}, **sink)
    job.run_pipeline()
    assert job.run_sql(f"SELECT * FROM '{job.directory}/out' ORDER BY id") == [{"id": 1, "v": 10}, {"id": 2, "v": 21}]


def test_statistics_do_not_hide_nan(job):
    table_path = job.directory / "in"
    for ids, values in (([1, 2, 3], [1.0, math.nan, 1.0]), ([4], [3.0])):
        rows = pa.table({"id": ids, "x": values, "s": [{"x": value} for value in values]})
        write_deltalake(table_path, rows, mode="append")
    for clause, expected_ids in (
        ("WHERE x <> 1 ORDER BY id", [2, 4]),
        ("WHERE x > 5", [2]),
        ("WHERE s.x > 5", [2]),
        ("WHERE x = 1 ORDER BY id", [1, 3]),
        ("WHERE x > 0 AND isnan(x)", [2]),
        ("WHERE x IN (SELECT 'NaN'::DOUBLE FROM range(1))", [2]),
        ("ORDER BY x DESC LIMIT 1", [2]),
    ):
        actual = job.run_sql(f"SELECT id FROM '{table_path}' {clause}", "--threads", "1")
        assert [row["id"] for row in actual] == expected_ids, clause


def test_replace_partition_keeps_nan_rows(job):
    write_deltalake(job.directory / "out", pa.table({"id": [1, 2], "x": [1.0, math.nan]}))
    steps = {"t": "SELECT 3 AS id, 1.0::DOUBLE AS x"}
    read_sink = write_sink_pipeline(job, "delta", steps, mode="replace_partition", partition={"x": 1})
    job.run_pipeline()
    assert get_sorted_rows(read_sink(), "id") == [(2,), (3,)]


def test_rounded_decimal_statistics_do_not_hide_rows(job):
    ids = [123456789012345671, 123456789012345673]
    rounded = {"id": 123456789012345664}
    create_table(
        job.directory / "in",
        [define_field("id", "decimal(18,0)")],
        pa.table({"id": pa.array(map(Decimal, ids), pa.decimal128(18, 0))}),
        statistics={"minValues": rounded, "maxValues": rounded, "nullCount": {"id": 0}},
    )
    assert job.run_sql(f"SELECT id::BIGINT AS id FROM '{job.directory}/in' WHERE id > {ids[0]}") == [{"id": ids[1]}]


@pytest.mark.parametrize("name", ["my table", "données"])
def test_remote_deletion_vector_under_escaped_path(job, s3, s3_directory, name):
    table_path = job.directory / "in"
    create_table(table_path, [define_field("n", "long")], pa.table({"n": [1, 2, 4]}))
    delete_first_and_third_row(table_path, version=1, is_inline=False)
    url = f"{s3_directory}/{name}"
    for path in filter(lambda path: path.is_file(), table_path.rglob("*")):
        with s3.filesystem.open_output_stream(f"{url.removeprefix('s3://')}/{path.relative_to(table_path)}") as file:
            file.write(path.read_bytes())
    assert job.run_sql(f"SELECT * FROM '{url}/'") == [{"n": 2}]
    sinks = [{"from": "t", "path": url, "format": "delta", "mode": "merge", "key": "n"}]
    job.write_pipeline({"t": "SELECT 8 AS n"}, sinks=sinks).run_pipeline()
    assert job.run_sql(f"SELECT * FROM '{url}/' ORDER BY n") == [{"n": 2}, {"n": 8}]
