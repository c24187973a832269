"""The memory limit alone determines how a fit runs."""

import pytest
from ballista_servers import BallistaCluster
from sql_client import SqlClient, write_planted_graph

GRAPH = "'edges.parquet', 'features.parquet'"
# One fit of 3,000 nodes needs about 60 MiB, so this limit admits one at a time.
MEMORY_LIMIT = "100M"


@pytest.fixture
def client(binary, tmp_path):
    write_planted_graph(tmp_path, 3000)
    return SqlClient(binary, tmp_path)


def run_concurrent_fits(client, *flags):
    """Returns the rows of three fits in one query, which executes them concurrently."""
    fits = [f"SELECT {seed} AS seed, * FROM graph_cluster({GRAPH}, 4, seed => {seed})" for seed in range(3)]
    return client.run_query(f"SELECT * FROM ({' UNION ALL '.join(fits)}) ORDER BY seed, node_id", *flags)


def test_concurrent_fits_wait_for_memory(client):
    actual = run_concurrent_fits(client, "--memory-limit", MEMORY_LIMIT)
    assert "Waiting for" in client.stderr
    assert "out-of-core" not in client.stderr
    assert actual == run_concurrent_fits(client)


def test_concurrent_out_of_core_fits_use_same_sample_size_as_one(client):
    query = (
        "SELECT {0} AS seed, * FROM r2fgc_cluster("
        + GRAPH
        + ", 4, epochs => 1, pretrain_epochs => 0, smoothing => 0, seed => {0})"
    )
    alone = client.run_query(query.format(1), "--memory-limit", "64M").splitlines()[1:]
    assert "Warning: Training on a sample" in client.stderr
    # No ORDER BY: a sort reserves more than the eighth of this limit that an out-of-core fit leaves.
    together = client.run_query(f"{query.format(1)} UNION ALL {query.format(2)}", "--memory-limit", "64M")
    assert sorted(row for row in together.splitlines() if row.startswith(b"1,")) == sorted(alone)
    assert "Waiting for" in client.stderr


def test_concurrent_training_tasks_wait_for_executor_memory(client, binary, tmp_path_factory):
    executor_flags = ["--memory-limit", MEMORY_LIMIT]
    with BallistaCluster(binary, tmp_path_factory.mktemp("cluster"), [executor_flags], thread_count=2) as cluster:
        run_concurrent_fits(client, "--ballista", cluster.url)
    assert client.stderr.count("Trained on the whole graph") == 3


def test_rejects_network_whose_parameters_exceed_limit(client):
    graph = "'edges.parquet', (SELECT * FROM 'features.parquet' WHERE id < 100)"
    call = f"r2fgc_cluster({graph}, 4, unknown_nodes => 'drop', hidden_width => 2048, epochs => 1)"
    error = client.query_error(f"SELECT * FROM {call}", "--memory-limit", "500M")
    assert "needs an estimated 2." in error
    assert "GiB, but the memory limit leaves 437.5 MiB" in error
