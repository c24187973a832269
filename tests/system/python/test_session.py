"""`graphcluster.Session`."""

import datetime
import decimal
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import graphcluster


def test_concurrent_queries_match_cli(demo):
    session = graphcluster.Session()
    session.register("edges", demo.edges)
    session.register("features", pl.read_parquet(demo.features))
    query = "SELECT * FROM r2fgc_cluster('edges', 'features', $k, seed => $seed, epochs => 10)"
    with ThreadPoolExecutor(2) as executor:
        for actual in executor.map(lambda _: session.sql(query, k=8, seed=3), range(2)):
            assert actual.sort_by("node_id").to_pydict() == demo.expected_rows


def test_parameters_bind_as_literals():
    values = {"a": "x' OR '1'='1 \\", "b": -5, "c": 1e-9, "d": True, "e": None, "f": datetime.date(2026, 1, 31)}
    values |= {"g": 2**64 - 1, "h": decimal.Decimal("-0.10000000000000000001")}
    query = "SELECT $a AS a, $b AS b, $c AS c, $d AS d, $e AS e, $f AS f, $g AS g, $h AS h"
    assert graphcluster.Session().sql(query, **values).to_pylist() == [values]
    shifted = graphcluster.Session().sql("SELECT $f + INTERVAL $b DAY AS day", **values)
    assert shifted.to_pylist() == [{"day": datetime.date(2026, 1, 26)}]
    with pytest.raises(graphcluster.Error, match="\\$a"):
        graphcluster.Session().sql("SELECT $a")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (datetime.datetime(9999, 1, 31, 1, 2, 3, 4), "9999-01-31T01:02:03.000004"),
        (pd.Timestamp("2026-01-31 01:02:03.000000004"), "2026-01-31T01:02:03.000000004"),
        (np.datetime64("2026-01-31T01:02:03.000000004"), "2026-01-31T01:02:03.000000004"),
        (np.datetime64("2026-01-31T01"), "2026-01-31T01:00:00"),
        (np.datetime64("2026-01"), "2026-01-01"),
        (np.datetime64("NaT"), None),
        (pd.NaT, None),
    ],
)
def test_timestamps_bind_as_literals(value, expected):
    assert graphcluster.Session().sql("SELECT CAST($t AS VARCHAR) AS t", t=value).to_pylist() == [{"t": expected}]


def test_timestamp_with_time_zone_binds_as_its_instant():
    value = pd.Timestamp("1970-01-01 02:00:01+02:00")
    assert graphcluster.Session().sql("SELECT to_unixtime($t) AS t", t=value).to_pylist() == [{"t": 1}]


def test_rejects_timedelta64_parameter():
    with pytest.raises(TypeError, match="timedelta64"):
        graphcluster.Session().sql("SELECT $t", t=np.timedelta64(5, "ns"))


def test_registers_pandas_sparse_columns_and_integer_key_maps():
    maps = pa.array([[], [(7, 1.5)], None], pa.map_(pa.int64(), pa.float64()))
    frame = pa.table({"m": maps}).to_pandas().assign(s=pd.arrays.SparseArray([3, 0, 3], fill_value=3))
    session = graphcluster.Session()
    session.register("t", frame)
    assert session.sql("SELECT * FROM t").to_pydict() == {"m": maps.to_pylist(), "s": [3, 0, 3]}


def test_escapes_notices_and_truncates_ids_in_errors():
    edges = pa.table({"src": ["a"], "dst": ["b"], "x\nWarning: forged\x1b": [1]})
    session = graphcluster.Session()
    session.register("edges", edges)
    with pytest.warns(graphcluster.Notice) as notices:
        session.sql("SELECT * FROM normalized_adjacency('edges')")
    text = " ".join(str(notice.message) for notice in notices)
    assert "x\\nWarning: forged" in text
    assert text.isprintable()
    session.register("features", pa.table({"id": ["é" * 500_000] * 2, "x": [1, 2]}))
    with pytest.raises(graphcluster.Error, match="é{128}' \\(truncated from 1,000,000 bytes\\)"):
        session.sql("SELECT * FROM graph_cluster('edges', 'features', 2)")


def test_registers_replaces_and_deregisters_tables(demo):
    session = graphcluster.Session()
    session.register("t", pa.table({"n": [1]}))
    session.register("t", demo.edges)
    session.register("t", pa.table({"n": range(20000)}))
    with pytest.raises(graphcluster.Error, match="cannot read missing.parquet"):
        session.register("t", "missing.parquet")
    assert session.sql("CREATE VIEW total AS SELECT sum(n) AS s FROM t").num_rows == 0
    assert session.sql("SELECT * FROM total UNION ALL SELECT 1 ORDER BY 1")["s"].to_pylist() == [1, 199990000]
    assert session.sql("SELECT n FROM t WHERE false").column_names == ["n"]
    session.deregister("t")
    with pytest.raises(graphcluster.Error, match="not found"):
        session.sql("SELECT * FROM t")


def test_error_cause_is_the_os_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(graphcluster.Error, match="cannot write") as raised:
        graphcluster.Session().sql(f"COPY (SELECT 1 AS n) TO '{tmp_path}/file/directory/rows.csv'")
    assert isinstance(raised.value.__cause__, NotADirectoryError)


def test_pipeline_matches_cli_and_skips_second_run(demo, work_directory):
    def run_pipeline():
        return graphcluster.Session().run_pipeline(work_directory / "segments.yaml", {"k": 5}, date="2026-01-31")

    first, second = run_pipeline(), run_pipeline()
    published = pl.read_parquet(work_directory / "segments.parquet").sort("node_id").to_dict(as_series=False)
    assert published == demo.run_cli_query("SELECT * FROM graph_cluster('edges', 'features', 5)")
    assert (first["status"], second["status"]) == ("succeeded", "skipped")


def test_pipeline_errors_map_to_exceptions(work_directory):
    session, pipeline = graphcluster.Session(), work_directory / "segments.yaml"
    with pytest.raises(graphcluster.CheckFailed, match="no_giant_segment"):
        session.run_pipeline(pipeline, {"k": 2})
    with pytest.raises(graphcluster.InvalidPipeline, match="clusters"):
        session.run_pipeline(pipeline, {"clusters": 2})
    with pytest.raises(graphcluster.InvalidPipeline, match="date must be a date"):
        session.run_pipeline(pipeline, date="yesterday")
    session.run_pipeline(pipeline, dry_run=True)
    (work_directory / "payments.parquet").unlink()
    with pytest.raises(graphcluster.Error, match="payments") as raised:
        session.run_pipeline(pipeline)
    assert raised.type is graphcluster.Error
    assert not (work_directory / "segments.parquet").exists()


def test_history_records_interrupted_run(binary, work_directory, monkeypatch):
    pipeline = work_directory / "segments.yaml"
    pipeline.write_text(pipeline.read_text().replace("graph_cl", "r2fgc_cl").replace("$k)", "$k, epochs => 100000)"))

    def raise_interrupt(notice, *_):
        if "distinct edges" in str(notice):
            raise KeyboardInterrupt

    monkeypatch.setattr(warnings, "showwarning", raise_interrupt)
    warnings.simplefilter("always", graphcluster.Notice)
    with pytest.raises(KeyboardInterrupt):
        graphcluster.Session().run_pipeline(pipeline)
    assert "| interrupted |" in subprocess.check_output([binary, "history", pipeline], text=True)
