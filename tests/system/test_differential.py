"""Seeded tables of edge-case values must read the same in graphcluster as in the library that wrote them."""

import math
import operator
import random
from datetime import date, datetime
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from jobs import read_delta
from sinks import CATALOGS, open_iceberg_catalog

BLOCK_COUNT = 6
FLOATS = [math.nan, math.nan, math.inf, -math.inf, -0.0, 0.0, 1.0, 1.0, -2.5]
# Writers omit or truncate the statistics of long strings, the last of them in the middle of a character.
STRINGS = ["", "a", "a", "é", "日本語", "\U0010ffff", "a" * 5000, "z" * 5000, "a" * 63 + "é" * 40]
# The type and the candidate values of each column.
SCALAR_COLUMNS = {
    "f64": (pa.float64(), [*FLOATS, 5e-324, 1.7976931348623157e308]),
    "f32": (pa.float32(), FLOATS),
    "i64": (pa.int64(), [-(2**63), 2**63 - 1, 2**53 + 1, -1, 0, 1]),
    "i32": (pa.int32(), [-(2**31), 2**31 - 1, 0, 1]),
    "amount": (pa.decimal128(30, 2), [Decimal("-" + "9" * 26 + ".99"), Decimal("-0.01"), Decimal("1.00")]),
    "string": (pa.string(), STRINGS),
    "flag": (pa.bool_(), [False, True]),
    "day": (pa.date32(), [date.min, date(1582, 10, 10), date(1969, 12, 31), date(2027, 1, 1), date.max]),
    "instant": (pa.timestamp("us"), [datetime.min, datetime(1969, 12, 31, 23, 59, 59, 999999), datetime.max]),
}
NESTED_COLUMNS = {
    "vector": (pa.list_(pa.float32()), [[], [None], [math.nan, -0.0], [1.0, 1.0]]),
    "pair": (
        pa.struct([("x", pa.float64()), ("label", pa.string())]),
        [{"x": math.nan, "label": "é"}, {"x": 1.0, "label": None}, {"x": None, "label": ""}],
    ),
    "counts": (pa.map_(pa.string(), pa.int64()), [[], [("a", None)], [("é", 2**63 - 1), ("b", 0)]]),
}
OPERATORS = {"=": operator.eq, "<>": operator.ne, "<": operator.lt, ">=": operator.ge, ">": operator.gt}


def generate_table(seed, block_size):
    """Each block of rows has at most three values in a column, so that its statistics allow pruning."""
    rng, columns = random.Random(seed), {"id": pa.array(range(BLOCK_COUNT * block_size), pa.int64())}
    for name, (data_type, candidates) in (SCALAR_COLUMNS | NESTED_COLUMNS).items():
        blocks = [rng.sample([*candidates, None], rng.randint(1, 3)) for _ in range(BLOCK_COUNT)]
        if pa.types.is_floating(data_type):
            blocks[0] = [1.0, math.nan]
        columns[name] = pa.array([value for block in blocks for value in rng.choices(block, k=block_size)], data_type)
    return pa.table(columns)


def split_blocks(table):
    block_size = len(table) // BLOCK_COUNT
    return [table.slice(index * block_size, block_size) for index in range(BLOCK_COUNT)]


# Each writer returns the pipeline source, and the rows as the same library reads them.


def write_with_pyarrow(job, table):
    path = job.directory / "t.parquet"
    pq.write_table(table, path, row_group_size=len(table) // BLOCK_COUNT)
    return {"path": str(path)}, pq.read_table(path)


def write_indexed_parts_with_pyarrow(job, table):
    (job.directory / "t").mkdir()
    for index, block in enumerate(split_blocks(table)):
        options = {"write_page_index": True, "write_page_checksum": True, "data_page_size": 1, "write_batch_size": 4}
        pq.write_table(block, job.directory / f"t/{index}.parquet", data_page_version="2.0", **options)
    return {"path": "t"}, pq.read_table(job.directory / "t")


def write_int96_with_pyarrow(job, table):
    path = job.directory / "t.parquet"
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(table, path, row_group_size=len(table) // BLOCK_COUNT, **options)
    return {"path": str(path)}, pq.read_table(path, coerce_int96_timestamp_unit="us")


def write_with_polars(job, table):
    path = job.directory / "t.parquet"
    pl.from_arrow(table).write_parquet(path, row_group_size=len(table) // BLOCK_COUNT)
    return {"path": str(path)}, pl.read_parquet(path).to_arrow()


def write_with_duckdb(job, table):
    path = job.directory / "t.parquet"
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.from_arrow(table).write_parquet(str(path), row_group_size=len(table) // BLOCK_COUNT)
        return {"path": str(path)}, pa.table(connection.read_parquet(str(path)))


def write_with_deltalake(job, table):
    for block in split_blocks(table):
        write_deltalake(job.directory / "t", block, mode="append")
    return {"path": "t", "format": "delta"}, read_delta(job.directory / "t")


def write_with_pyiceberg(job, table):
    catalog = open_iceberg_catalog(job)
    catalog.create_namespace("a")
    iceberg_table = catalog.create_table("a.t", table.schema)
    for block in split_blocks(table):
        iceberg_table.append(block)
    return {"catalog": "lake", "table": "a.t"}, iceberg_table.scan().to_arrow()


def to_sort_key(value):
    """In SQL, NaN equals itself and is greater than any number."""
    return (value != value, 0 if value != value else value)


def format_literal(value, data_type):
    if pa.types.is_string(data_type):
        return f"'{value}'"
    sql_types = {"double": "DOUBLE", "float": "FLOAT", "int64": "BIGINT", "int32": "INT", "bool": "BOOLEAN"}
    if pa.types.is_timestamp(data_type):
        return f"arrow_cast('{value.isoformat()}', 'Timestamp(Microsecond, None)')"
    return f"'{value}'::{'DATE' if pa.types.is_date(data_type) else sql_types.get(str(data_type), 'DECIMAL(30, 2)')}"


def generate_filters(seed, table):
    """Returns the ids of the rows of `table` that each of some SQL conditions selects."""
    rng, filters, ids = random.Random(seed), {}, table["id"].to_pylist()
    for name, (data_type, candidates) in SCALAR_COLUMNS.items():
        rows = list(zip(ids, table[name].to_pylist(), strict=True))
        filters[f"{name} IS NULL"] = [row_id for row_id, value in rows if value is None]
        for symbol, compare in OPERATORS.items():
            is_float = pa.types.is_floating(data_type)
            for literal in [rng.choice(candidates), *([1.0] if is_float else [])]:
                filters[f"{name} {symbol} {format_literal(literal, data_type)}"] = [
                    row_id
                    for row_id, value in rows
                    if value is not None and compare(to_sort_key(value), to_sort_key(literal))
                ]
    return filters


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "write_table",
    [
        write_with_pyarrow,
        write_indexed_parts_with_pyarrow,
        write_int96_with_pyarrow,
        write_with_polars,
        write_with_duckdb,
        write_with_deltalake,
        write_with_pyiceberg,
    ],
)
def test_reads_same_rows_as_writer(job, write_table, seed):
    # DuckDB writes no smaller row groups.
    source, expected = write_table(job, generate_table(seed, 2048 if write_table is write_with_duckdb else 16))
    expected = expected.sort_by("id")
    filters = generate_filters(seed, expected)
    aggregates = [f"{function}({name})" for name in SCALAR_COLUMNS for function in ("min", "max", "count")]
    steps = {
        "all_rows": "SELECT * FROM s ORDER BY id",
        "filtered": " UNION ALL ".join(
            f"SELECT {index} AS filter_index, id FROM s WHERE {condition}" for index, condition in enumerate(filters)
        ),
        # A separate aggregation of each, since statistics answer only if they cover all of its functions.
        "aggregated": "SELECT " + ", ".join(f'(SELECT {call} FROM s) AS "{call}"' for call in aggregates),
        "top_rows": "SELECT id FROM s WHERE f64 IS NOT NULL ORDER BY f64 DESC, id LIMIT 3",
    }
    sinks = [{"from": name, "path": f"{name}.arrow"} for name in steps]
    job.write_pipeline(steps, sources={"s": source}, sinks=sinks, catalogs=CATALOGS).run_pipeline()
    actual = {name: pa.ipc.open_file(job.directory / f"{name}.arrow").read_all() for name in steps}

    assert actual["all_rows"].column_names == expected.column_names
    for name in expected.column_names:
        # `repr` distinguishes -0.0 from 0.0, and makes NaN equal to itself.
        actual_values, expected_values = (
            list(map(repr, rows[name].to_pylist())) for rows in (actual["all_rows"], expected)
        )
        assert actual_values == expected_values, name

    actual_ids = {condition: [] for condition in filters}
    conditions = list(filters)
    for row in actual["filtered"].sort_by("id").to_pylist():
        actual_ids[conditions[row["filter_index"]]].append(row["id"])
    assert [condition[:80] for condition in filters if actual_ids[condition] != filters[condition]] == []

    [results] = actual["aggregated"].to_pylist()
    for name in SCALAR_COLUMNS:
        keys = [to_sort_key(value) for value in expected[name].to_pylist() if value is not None]
        actual_summary = [to_sort_key(results[f"{function}({name})"]) for function in ("min", "max")]
        assert [*actual_summary, results[f"count({name})"]] == [min(keys), max(keys), len(keys)], name

    nan_ids = [row_id for row_id, value in enumerate(expected["f64"].to_pylist()) if value != value]
    assert actual["top_rows"]["id"].to_pylist() == nan_ids[:3]
