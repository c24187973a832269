"""`cluster_predict` reads the columns that the fit read."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ballista_servers import BallistaCluster
from sql_client import SqlClient, write_planted_graph

GRAPH = "'payments.parquet', 'customers.parquet'"
FIT_OPTIONS = "src => 'payer', dst => 'payee', weight => 'amount', id => 'account', unknown_nodes => 'drop'"
# Saved before models stored their column options. Never regenerate it.
WEIGHTED_MODEL = Path(__file__).parents[1] / "models" / "v1-weighted.safetensors"


@pytest.fixture(scope="module")
def client(binary, tmp_path_factory):
    """Its tables also have columns with the default names, which the fit of 'model' did not use."""
    client = SqlClient(binary, tmp_path_factory.mktemp("columns"))
    write_planted_graph(client.directory, 800, signal=0.4)
    edges, features = (pq.read_table(client.directory / f"{name}.parquet") for name in ["edges", "features"])
    rng = np.random.default_rng(1)
    payments = {"payer": edges["src"], "payee": edges["dst"]}
    payments |= {name: rng.lognormal(0, 2, edges.num_rows) for name in ["amount", "weight"]}
    payments |= {name: rng.integers(800, size=edges.num_rows) for name in ["src", "dst"]}
    pq.write_table(pa.table(payments), client.directory / "payments.parquet")
    customers = pa.table({"account": features["id"], "id": rng.permutation(800), "x": features["x"]})
    pq.write_table(customers.slice(10), client.directory / "customers.parquet")
    client.run_query(f"SELECT * FROM graph_cluster({GRAPH}, 4, {FIT_OPTIONS}, columns => ['x'], save_model => 'model')")
    client.expected = predict_nodes(client, f"{GRAPH}, {FIT_OPTIONS}")
    return client


def predict_nodes(client, arguments, *flags, model="model"):
    return client.query_nodes(f"SELECT * FROM cluster_predict('{model}', {arguments})", *flags)


def select_payments(columns):
    return f"(SELECT {columns} FROM 'payments.parquet'), 'customers.parquet'"


def test_uses_stored_options_unless_overridden(client):
    assert predict_nodes(client, GRAPH) == client.expected
    unweighted = predict_nodes(client, f"{GRAPH}, weight => NULL")
    assert unweighted != client.expected
    assert unweighted == predict_nodes(client, select_payments("payer, payee") + ", weight => NULL")
    query = f"SELECT * FROM cluster_predict('model', {GRAPH}, unknown_nodes => 'error')"
    assert "reference node ids missing from" in client.query_error(query)


def test_stored_options_apply_to_columns_that_cannot_be_inferred(client):
    edges = "(SELECT amount, payee, payer FROM 'payments.parquet')"
    assert predict_nodes(client, f"{edges}, (SELECT x, account FROM 'customers.parquet')") == client.expected


def test_infers_renamed_endpoints_but_requires_weight_column(client):
    assert predict_nodes(client, select_payments("payer AS source, payee AS target, amount")) == client.expected
    renamed = select_payments("payer, payee, amount AS weight")
    error = client.query_error(f"SELECT * FROM cluster_predict('model', {renamed})")
    assert "fitted with the weight column 'amount', which is missing" in error
    assert predict_nodes(client, f"{renamed}, weight => 'weight'") == client.expected


def test_unweighted_model_ignores_new_weight_column(client):
    client.run_query("SELECT * FROM graph_cluster('edges.parquet', 'features.parquet', 4, save_model => 'plain')")
    weighted = "(SELECT *, src + 1 AS weight FROM 'edges.parquet'), 'features.parquet'"
    expected = predict_nodes(client, "'edges.parquet', 'features.parquet'", model="plain")
    assert predict_nodes(client, weighted, model="plain") == expected


def test_stored_options_apply_on_ballista(client, binary, tmp_path):
    with BallistaCluster(binary, tmp_path, [[]]) as cluster:
        fit = f"graph_cluster({GRAPH}, 4, {FIT_OPTIONS}, columns => ['x'], save_model => 'remote')"
        client.run_query(f"SELECT * FROM {fit}", "--ballista", cluster.url)
        actual = predict_nodes(client, GRAPH, "--ballista", cluster.url, model="remote")
    assert actual["node_id"] == client.expected["node_id"]
    assert np.allclose(actual["confidence"], client.expected["confidence"], atol=1e-3)


def test_weighted_model_without_stored_options_requires_weight(client):
    edges = "(SELECT value AS src, (value + 3) % 120 AS dst, 2 AS amount FROM range(120))"
    error = client.query_error(f"SELECT * FROM cluster_predict('{WEIGHTED_MODEL}', {edges}, NULL)")
    assert "was fitted with edge weights, but does not store their column" in error
    clusters = predict_nodes(client, f"{edges}, NULL, weight => 'amount'", model=WEIGHTED_MODEL)[
        "cluster_id"
    ].to_pylist()
    assert clusters == clusters[:3] * 40
    assert sorted(clusters[:3]) == [0, 1, 2]
