"""`graphcluster.cluster`, with each input type."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import graphcluster

FAST_OPTIONS = {"seed": 3, "epochs": 10}
NODE_IDS = np.arange(120)
LABELS = NODE_IDS % 3
RING_EDGES = pa.table({"src": NODE_IDS, "dst": (NODE_IDS + 3) % 120})
NO_EDGES = RING_EDGES.slice(0, 0)


@pytest.mark.parametrize(
    ("read_table", "expected_type"),
    [
        (str, pa.Table),
        (lambda path: path, pa.Table),
        (pq.read_table, pa.Table),
        (lambda path: pq.read_table(path).combine_chunks().to_batches()[0], pa.Table),
        (lambda path: pq.read_table(path).to_reader(100), pa.Table),
        (pl.read_parquet, pl.DataFrame),
        (pl.scan_parquet, pl.LazyFrame),
        (pd.read_parquet, pd.DataFrame),
        (lambda path: duckdb.read_parquet(str(path)), pa.Table),
    ],
    ids=["str", "Path", "Table", "RecordBatch", "reader", "Polars", "LazyFrame", "pandas", "DuckDB"],
)
def test_input_types_match_cli_and_set_result_type(demo, read_table, expected_type):
    actual = graphcluster.cluster(read_table(demo.edges), read_table(demo.features), **FAST_OPTIONS)
    assert type(actual) is expected_type
    assert pa.table(actual.collect() if expected_type is pl.LazyFrame else actual).to_pydict() == demo.expected_rows


def test_accepts_mixed_inputs_and_no_features(demo):
    actual = graphcluster.cluster(pl.read_parquet(demo.edges), None, 4, "dsagc")
    assert actual.to_dict(as_series=False) == demo.run_cli_query("SELECT * FROM dsagc_cluster('edges', NULL, 4)")
    with_selected_k = graphcluster.cluster(demo.edges, pd.read_parquet(demo.features), None, "graph")
    assert with_selected_k["cluster_id"].nunique() == 4


def test_reads_s3_url_with_environment_credentials(demo, s3, monkeypatch):
    directory = s3.generate_directory_url()
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    pq.write_table(pq.read_table(demo.edges), f"{directory.removeprefix('s3://')}/e.parquet", filesystem=s3.filesystem)
    assert (
        graphcluster.cluster(f"{directory}/e.parquet", demo.features, **FAST_OPTIONS).to_pydict() == demo.expected_rows
    )


STRINGS = np.array(["red", "green", "a colour with a long name"])[LABELS].tolist()
VECTORS = np.eye(3)[LABELS] * 5 + np.random.default_rng(0).random((120, 3))
MAPS = pa.array(
    [[(word, 2), ("all", 1)] if node > 0 else [] for node, word in enumerate(STRINGS)], pa.map_(pa.string(), pa.int64())
)
COLUMN_CASES = {
    "Polars categorical": (pl, pl.Series(STRINGS, dtype=pl.Categorical), STRINGS),
    "Polars enum": (pl, pl.Series(STRINGS, dtype=pl.Enum(["unused", *STRINGS[:3]])), STRINGS),
    "Polars string": (pl, pl.Series(STRINGS), STRINGS),
    "Polars list": (pl, pl.Series(VECTORS.tolist()), VECTORS.tolist()),
    "Polars array": (pl, pl.Series(VECTORS), VECTORS.tolist()),
    "pandas categorical": (pd, pd.Categorical(STRINGS), STRINGS),
    "pandas categorical of integers": (pd, pd.Categorical(LABELS**9), [f"code {code**9}" for code in LABELS]),
    "pandas cut": (pd, pd.cut(LABELS, 3), pd.cut(LABELS, 3).astype(str).tolist()),
    "pandas string": (pd, pd.array(STRINGS, dtype="string"), STRINGS),
    "pandas object": (pd, pd.Series(STRINGS, dtype=object), STRINGS),
    "pandas list": (pd, VECTORS.tolist(), VECTORS.tolist()),
    "pandas array": (pd, list(VECTORS), VECTORS.tolist()),
    "pandas map": (pd, MAPS.to_pandas(), MAPS),
}


@pytest.mark.parametrize("name", COLUMN_CASES)
def test_column_types_match_arrow(name):
    library, column, arrow_values = COLUMN_CASES[name]
    # Slice the frame, so that its columns have a nonzero buffer offset.
    frame = library.DataFrame({"id": NODE_IDS, "value": column})[6:]
    actual = pa.table(graphcluster.cluster(NO_EDGES, frame, 3, "graph"))
    assert actual == graphcluster.cluster(
        NO_EDGES, pa.table({"id": NODE_IDS[6:], "value": arrow_values[6:]}), 3, "graph"
    )
    assert len(set(zip(actual["cluster_id"].to_pylist(), LABELS[6:], strict=True))) == 3


def test_reads_integer_categorical_as_categories():
    with pytest.warns(graphcluster.Notice, match="features: store \\(3 categories\\)"):
        graphcluster.cluster(
            RING_EDGES, pd.DataFrame({"id": NODE_IDS, "store": pd.Categorical(LABELS)}), 3, column_weights={}
        )


def test_accepts_categorical_ids_and_all_null_column(demo):
    edges = pl.read_parquet(demo.edges).cast({"src": pl.Categorical, "dst": pl.Categorical})
    features = pl.read_parquet(demo.features).cast({"id": pl.Categorical}).with_columns(all_null=None)
    assert graphcluster.cluster(edges, features, **FAST_OPTIONS).to_dict(as_series=False) == demo.expected_rows


def test_reads_only_named_pandas_index(demo):
    features = pd.read_parquet(demo.features).sample(frac=1, random_state=0)
    for frame in [features, features.set_index("id"), features.set_index("id", drop=False)]:
        assert graphcluster.cluster(demo.edges, frame, **FAST_OPTIONS).to_dict("list") == demo.expected_rows


def test_accepts_python_values_frames_and_paths_as_options(demo, tmp_path):
    model = tmp_path / "it's a model"
    options = {"seed": np.int64(2), "weight": "amount", "exclude": ("region",), "column_weights": {"age": 0.5}}
    first = graphcluster.cluster(demo.edges, demo.features, 4, "graph", save_model=model, device=None, **options)
    sql = "seed => 2, weight => 'amount', exclude => ['region'], column_weights => {'age': 0.5}"
    assert first.to_pydict() == demo.run_cli_query(f"SELECT * FROM graph_cluster('edges', 'features', 4, {sql})")
    assert model.stat().st_size > 0

    previous = pl.DataFrame(first).with_columns(pl.col("cluster_id") + 10)
    previous.write_parquet(tmp_path / "previous.parquet")
    sql += f", previous => '{tmp_path / 'previous.parquet'}'"
    expected = demo.run_cli_query(f"SELECT * FROM graph_cluster('edges', 'features', 4, {sql})")
    # A boundary node may be reassigned, if another cluster is now twice as probable.
    assert (pl.Series(expected["cluster_id"]) != previous["cluster_id"]).sum() <= 2
    for previous_input in [previous, tmp_path / "previous.parquet"]:
        actual = graphcluster.cluster(demo.edges, demo.features, 4, "graph", previous=previous_input, **options)
        assert actual.to_pydict() == expected


def test_notices_are_warnings_at_call_site():
    features = pa.table({"id": NODE_IDS, "x": [None, *VECTORS[1:, 0]], "y": VECTORS[:, 1]})
    with pytest.warns(graphcluster.Notice) as recorded:
        graphcluster.cluster(RING_EDGES, features, 3, "graph")
    assert any(str(warning.message).startswith("graph_cluster: 120 nodes in 'features'") for warning in recorded)
    assert {warning.filename for warning in recorded} == {__file__}


@pytest.mark.parametrize(
    ("arguments", "expected_type", "expected_message"),
    [
        ({"sead": 1}, graphcluster.Error, "^r2fgc_cluster: unknown option 'sead'. Did you mean 'seed'"),
        ({"seed) --": 1}, graphcluster.Error, "unknown option 'seed\\) --'"),
        ({"src": "a'); DROP TABLE edges; --"}, graphcluster.Error, "DROP TABLE edges; --"),
        ({"learning_rate": float("nan")}, graphcluster.Error, "but is NaN"),
        ({"seed": object()}, TypeError, "'seed' cannot be converted to a SQL value: it is a <class 'object'>"),
        ({"k": 1}, graphcluster.Error, "k must be an integer from 2"),
        ({"k": None}, graphcluster.Error, "k must be an integer from 2"),
        ({"method": "louvain"}, ValueError, "method must be one of .*'dsagc'"),
        ({"edges": [(1, 2)]}, TypeError, "'edges' must be a path, a URL or a frame"),
        ({"edges": pl.DataFrame(RING_EDGES).cast(pl.Int128)}, TypeError, "column 'src' of 'edges' is Int128"),
        ({"edges": "missing.parquet"}, graphcluster.Error, "cannot read missing.parquet"),
        ({"features": pa.table({"id": [1, 2], "x": [1, 2]})}, graphcluster.Error, "ids missing from 'features'"),
        ({"memory_limit": 100 << 10}, graphcluster.Error, "the memory limit is 100.0 KiB"),
        ({"memory_limit": "4G"}, ValueError, "memory_limit must be a number of bytes"),
    ],
)
def test_rejects_invalid_arguments(arguments, expected_type, expected_message):
    with pytest.raises(expected_type, match=expected_message):
        graphcluster.cluster(
            **{"edges": RING_EDGES, "features": pa.table({"id": NODE_IDS, "x": LABELS}), "k": 3} | arguments
        )
