"""Out-of-core clustering and prediction, on a Ballista cluster and on the local disk."""

import contextlib
import itertools
import signal
import socket
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from ballista_servers import BallistaCluster
from deltalake import write_deltalake
from jobs import build_delta_options, open_delta, read_delta
from servers import SECRET_ACCESS_KEY, wait_until
from sql_client import CLUSTER_COUNT, SqlClient, parse_node_table, write_planted_graph

GRAPH = "'edges.parquet', 'features.parquet'"
PREDICT_QUERY = f"SELECT * FROM cluster_predict('model', {GRAPH})"


def compute_accuracy(result, labels):
    """Returns the accuracy under the best one-to-one matching of clusters to labels."""
    confusion = np.zeros((CLUSTER_COUNT, CLUSTER_COUNT))
    np.add.at(confusion, (result["cluster_id"].to_numpy(), labels[result["node_id"].to_numpy()]), 1)
    matchings = itertools.permutations(range(CLUSTER_COUNT))
    return max(confusion[:, list(matching)].trace() for matching in matchings) / len(labels)


def compute_agreement(actual, expected):
    """Returns the fraction of nodes with equal cluster ids."""
    assert actual["node_id"].equals(expected["node_id"])
    return np.mean(actual["cluster_id"].to_numpy() == expected["cluster_id"].to_numpy())


@pytest.fixture(scope="module")
def cluster(binary, tmp_path_factory, s3):
    """Two executors, of which the second is a trainer."""
    with BallistaCluster(binary, tmp_path_factory.mktemp("cluster"), [[], ["--trainer"]], s3.env) as cluster:
        yield cluster


@pytest.fixture
def client(binary, tmp_path):
    return SqlClient(binary, tmp_path)


@pytest.fixture(scope="module")
def fitted(binary, tmp_path_factory):
    """A client whose directory has a 12,000-node graph and its model, with the in-memory results as attributes."""
    client = SqlClient(binary, tmp_path_factory.mktemp("fitted"))
    client.labels = write_planted_graph(client.directory, 12_000)
    client.fit_result = client.query_nodes(f"SELECT * FROM graph_cluster({GRAPH}, 4, save_model => 'model')")
    client.prediction = client.query_nodes(PREDICT_QUERY)
    return client


def test_prediction_matches_in_memory_and_uses_all_executors(fitted, cluster):
    initial_counts = cluster.count_rows_by_executor("CompleteHop")
    actual = fitted.query_nodes(PREDICT_QUERY, "--ballista", cluster.url)
    assert f"out-of-core on the Ballista cluster at {cluster.url}" in fitted.stderr
    assert compute_agreement(actual, fitted.prediction) >= 0.999
    assert np.allclose(actual["confidence"], fitted.prediction["confidence"], atol=1e-3)
    assert np.greater(cluster.count_rows_by_executor("CompleteHop"), initial_counts).all()
    assert all(cluster.count_rows_by_executor("UpdateBeliefs"))


def test_prediction_can_be_joined(fitted, cluster):
    join = f"({PREDICT_QUERY}) JOIN 'edges.parquet' ON node_id = src"
    query = f"SELECT cluster_id, count(*) FROM {join} GROUP BY 1 ORDER BY 1"
    initial_count = cluster.count_rows("CopyInput")
    assert fitted.run_query(query, "--ballista", cluster.url) == fitted.run_query(query)
    assert cluster.count_rows("CopyInput") > initial_count


# Has NULL values, NULL and unknown endpoints, zero weights and duplicate edges.
DIRTY_TABLES_SQL = """
    CREATE TABLE people AS
    SELECT 'p' || value AS id, CASE WHEN value % 11 > 0 THEN value % 3 + sin(value) END AS x,
           'town ' || (value % 3 + value % 7 / 6) AS town, map(['a' || (value % 3), 'b' || (value % 5)], [1, 2]) AS tags
    FROM range(300);
    CREATE TABLE links AS
    SELECT CASE WHEN value % 97 > 0 THEN 'p' || (value % 330) END AS src,
           'p' || ((value + 3 * (value % 23)) % 330) AS dst,
           value % 5 * (1 + value % 2 * 30) AS weight
    FROM range(2500);
    CREATE OR REPLACE TABLE links AS SELECT * FROM links UNION ALL SELECT dst, src, 7 FROM links WHERE weight = 2;
"""


@pytest.mark.parametrize(
    ("features", "options"),
    [
        ("'people'", "unknown_nodes => 'keep'"),
        ("'people'", "unknown_nodes => 'drop', weight => NULL"),
        ("NULL", "weight => 'weight'"),
    ],
)
def test_input_cleaning_matches_in_memory(client, cluster, features, options):
    fit_query = f"SELECT * FROM graph_cluster('links', {features}, 3, {options}, save_model => 'model')"
    client.run_query(f"{DIRTY_TABLES_SQL} {fit_query}")
    query = f"""{DIRTY_TABLES_SQL}
        CREATE OR REPLACE TABLE people AS SELECT * REPLACE (replace(town, '3', 'unseen') AS town) FROM people;
        COPY (SELECT * FROM cluster_predict('model', 'links', {features}, {options}, probabilities => true)
              ORDER BY node_id) TO 'rows.parquet'
    """

    def run_prediction(*flags):
        client.run_query(query, *flags)
        return pq.read_table(client.directory / "rows.parquet"), set(client.stderr.splitlines())

    expected, expected_notices = run_prediction()
    actual, actual_notices = run_prediction("--ballista", cluster.url)
    assert actual.schema == expected.schema
    assert compute_agreement(actual, expected) == 1
    assert np.allclose(actual["probabilities"].to_pylist(), expected["probabilities"].to_pylist(), atol=1e-3)
    assert expected_notices < actual_notices


@pytest.mark.parametrize(
    ("edges", "features"),
    [
        ("SELECT * FROM e", "SELECT * FROM f UNION ALL SELECT * FROM f WHERE id = 77"),
        ("SELECT * FROM e", "SELECT nullif(id, 5) AS id, x FROM f"),
        ("SELECT * FROM e", "SELECT * FROM f WHERE id % 1000 > 0"),
        ("SELECT *, 1 AS weight FROM e UNION ALL SELECT 3, 4, -1", "SELECT * FROM f"),
        ("SELECT * FROM e", "SELECT id, CASE WHEN id = 9 THEN [1.0] ELSE x::DOUBLE[] END AS x FROM f"),
    ],
)
def test_input_errors_match_in_memory(fitted, cluster, edges, features):
    tables = "WITH e AS (SELECT * FROM 'edges.parquet'), f AS (SELECT * FROM 'features.parquet')"
    # The model is unweighted, so a weight column is read only if it is named.
    options = ", weight => 'weight'" if "AS weight" in edges else ""
    query = f"{tables} SELECT * FROM cluster_predict('model', ({edges}), ({features}){options})"
    assert fitted.query_error(query, "--ballista", cluster.url) == fitted.query_error(query)


@pytest.mark.parametrize("node_count", [0, 10])
def test_accepts_empty_tables(fitted, cluster, node_count):
    edges = "(SELECT * FROM 'edges.parquet' WHERE src < 0)"
    features = f"(SELECT * FROM 'features.parquet' WHERE id < {node_count})"
    query = f"SELECT node_id, cluster_id FROM cluster_predict('model', {edges}, {features}) ORDER BY 1"
    expected = fitted.run_query(query)
    assert len(expected.splitlines()) == 1 + node_count
    assert fitted.run_query(query, "--ballista", cluster.url) == expected


def test_small_graph_trains_on_trainer_without_sampling(fitted, cluster):
    worker_count, trainer_count = cluster.count_rows_by_executor("TrainFullGraph")
    query = f"SELECT * FROM graph_cluster({GRAPH}, 4, save_model => 'remote_model')"
    # Round-robin scheduling alone would send one of two jobs to the other executor.
    for _ in range(2):
        actual = fitted.query_nodes(query, "--ballista", cluster.url)
        assert "Trained on the whole graph" in fitted.stderr
        assert compute_agreement(actual, fitted.fit_result) >= 0.999
    assert cluster.count_rows_by_executor("TrainFullGraph") == [worker_count, trainer_count + 24_000]
    prediction = fitted.query_nodes(f"SELECT * FROM cluster_predict('remote_model', {GRAPH})")
    assert compute_agreement(prediction, fitted.prediction) >= 0.999


def test_r2fgc_matches_in_memory_and_recovers_labels(fitted, cluster):
    initial_count = cluster.count_rows("TrainFullGraph")
    query = f"SELECT * FROM r2fgc_cluster({GRAPH}, 4)"
    actual, expected = fitted.query_nodes(query, "--ballista", cluster.url), fitted.query_nodes(query)
    assert cluster.count_rows("TrainFullGraph") == initial_count + len(fitted.labels)
    assert compute_agreement(actual, expected) >= 0.999
    assert np.allclose(actual["confidence"], expected["confidence"], atol=1e-3)
    assert compute_accuracy(actual, fitted.labels) > 0.7


def test_large_graph_trains_on_sample(client, cluster):
    labels = write_planted_graph(client.directory, 80_000)
    in_memory = client.query_nodes(f"SELECT * FROM graph_cluster({GRAPH}, 4)")
    call = f"graph_cluster({GRAPH}, 4, save_model => 'model', embedding => true)"
    query = f"SELECT * EXCLUDE (embedding), embedding[1] AS first FROM {call}"
    actual = client.query_nodes(query, "--ballista", cluster.url)
    assert "Training on a sample" in client.stderr
    assert actual["node_id"].equals(in_memory["node_id"])
    assert actual["first"].null_count == 0
    assert compute_accuracy(actual, labels) > compute_accuracy(in_memory, labels) - 0.02
    cluster_sizes = np.bincount(actual["cluster_id"])
    assert list(cluster_sizes) == sorted(cluster_sizes, reverse=True)
    assert compute_agreement(client.query_nodes(PREDICT_QUERY), actual) > 0.95

    previous = pa.table({"node_id": np.arange(len(labels)), "cluster_id": 10 * labels})
    pq.write_table(previous, client.directory / "previous.parquet")
    query = f"SELECT * FROM dsagc_cluster({GRAPH}, 4, previous => 'previous.parquet')"
    assert compute_agreement(client.query_nodes(query, "--ballista", cluster.url), previous) > 0.7


def test_graph_above_memory_limit_runs_on_local_disk(client):
    labels = write_planted_graph(client.directory, 60_000, feature_count=1200, signal=0.06)
    limit_flags = ["--memory-limit", "90M"]
    result = client.query_nodes(f"SELECT * FROM graph_cluster({GRAPH}, 4, save_model => 'model')", *limit_flags)
    assert "does not fit in memory" in client.stderr
    assert "Training on a sample" in client.stderr
    assert result.num_rows == len(labels)
    assert compute_accuracy(result, labels) > 0.9
    out_of_core = client.query_nodes(PREDICT_QUERY, *limit_flags)
    assert "does not fit in memory" in client.stderr
    assert compute_agreement(out_of_core, client.query_nodes(PREDICT_QUERY)) >= 0.999
    assert "does not fit in memory" not in client.stderr


def test_rejects_featureless_graph_above_memory_limit(client):
    edges = "(SELECT value AS src, value + 1 AS dst FROM range(3000000))"
    error = client.query_error(f"SELECT * FROM graph_cluster({edges}, NULL, 4)", "--memory-limit", "64M")
    assert "the memory limit is 64.0 MiB" in error
    assert "needs the whole graph in one process" in error


@contextlib.contextmanager
def start_recording_proxy(scheduler_url):
    """Yields the URL of a TCP proxy to the scheduler, and a buffer of all bytes that clients send through it."""
    listener, sent_bytes = socket.create_server(("127.0.0.1", 0)), bytearray()
    scheduler_address = ("127.0.0.1", int(scheduler_url.split(":")[2]))

    def forward_bytes(source, target, recording):
        with contextlib.suppress(OSError), target:
            while data := source.recv(1 << 16):
                recording.extend(data)
                target.sendall(data)

    def accept_connections():
        with contextlib.suppress(OSError):
            while True:
                client, scheduler = listener.accept()[0], socket.create_connection(scheduler_address)
                for source, target, recording in [(client, scheduler, sent_bytes), (scheduler, client, bytearray())]:
                    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=forward_bytes, args=(source, target, recording), daemon=True).start()

    threading.Thread(target=accept_connections, daemon=True).start()
    with listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", sent_bytes


def test_s3_staging_is_cleaned_up_and_secrets_are_not_sent(fitted, cluster, s3):
    url = s3.generate_directory_url()
    path = url.removeprefix("s3://")
    edges, features = (pq.read_table(fitted.directory / f"{name}.parquet") for name in ("edges", "features"))
    pq.write_table(features, f"{path}/features.parquet", filesystem=s3.filesystem)
    write_deltalake(f"{url}/edges", edges, storage_options=build_delta_options(s3))
    query = f"SELECT * FROM cluster_predict('model', '{url}/edges', '{url}/features.parquet')"
    initial_count = cluster.count_rows("TransformFeatures")
    with start_recording_proxy(cluster.url) as (proxy_url, sent_bytes):
        actual = fitted.query_nodes(query, "--ballista", proxy_url, "--staging", f"{url}/staging", env=s3.env)
    assert compute_agreement(actual, fitted.prediction) >= 0.999
    assert cluster.count_rows("TransformFeatures") == initial_count + actual.num_rows
    assert f"{path.split('/')[1]}/staging".encode() in sent_bytes
    assert SECRET_ACCESS_KEY.encode() not in sent_bytes
    assert all(SECRET_ACCESS_KEY not in server.read_log() for server in cluster.servers)
    staging_selector = pyarrow.fs.FileSelector(f"{path}/staging", recursive=True, allow_not_found=True)
    assert not any(entry.is_file for entry in s3.filesystem.get_file_info(staging_selector))
    assert open_delta(f"{url}/edges", s3).version() == 0


@pytest.mark.parametrize("killed", ["one executor", "all executors", "scheduler"])
def test_output_is_atomic_when_server_is_killed(fitted, binary, tmp_path, killed):
    output_path = tmp_path / "rows.csv"
    output_path.write_text("previous contents")
    with BallistaCluster(binary, tmp_path, [[], []], executor_timeout=4) as cluster:
        process = fitted.start_query(PREDICT_QUERY, "--ballista", cluster.url, "--output", output_path)
        wait_until(lambda: cluster.executors[0].count_rows("CompleteHop") > 0, "the first propagation step")
        executors = {"one executor": cluster.executors[:1], "all executors": cluster.executors}
        for server in executors.get(killed, [cluster.scheduler]):
            server.kill()
        fitted.wait_for_exit(process)
    if process.returncode == 0:
        assert killed == "one executor", fitted.stderr
        assert compute_agreement(parse_node_table(output_path.read_bytes()), fitted.prediction) >= 0.999
    else:
        assert cluster.url in fitted.stderr.partition("error: ")[2], fitted.stderr
        assert output_path.read_text() == "previous contents"
    assert not fitted.list_temporary_files()


def test_interrupt_removes_staged_files(fitted, cluster):
    executor = cluster.executors[0]
    initial_count = executor.count_rows("InitializePropagation")
    process = fitted.start_query(PREDICT_QUERY, "--ballista", cluster.url)
    wait_until(lambda: executor.count_rows("InitializePropagation") > initial_count, "propagation to start")
    assert fitted.list_temporary_files()
    process.send_signal(signal.SIGINT)
    fitted.wait_for_exit(process)
    assert process.returncode == 130
    assert not fitted.list_temporary_files()


def test_interrupt_stops_remote_training(client, cluster):
    write_planted_graph(client.directory, 304)
    trainer = cluster.executors[1]
    initial_ticks = trainer.get_cpu_ticks()
    query = f"SELECT * FROM r2fgc_cluster({GRAPH}, 4, epochs => 100000)"
    process = client.start_query(query, "--ballista", cluster.url)
    wait_until(lambda: trainer.get_cpu_ticks() > initial_ticks + 150, "training to start")
    process.send_signal(signal.SIGINT)
    client.wait_for_exit(process)
    assert process.returncode == 130

    def is_trainer_idle():
        start_ticks = trainer.get_cpu_ticks()
        time.sleep(2)
        return trainer.get_cpu_ticks() - start_ticks < 6

    wait_until(is_trainer_idle, "training to stop")


def test_pipeline_publishes_remote_model_only_after_checks_pass(fitted, cluster, job):
    sources = {name: {"path": str(fitted.directory / f"{name}.parquet")} for name in ("edges", "features")}
    steps = {
        "fit": "SELECT * FROM graph_cluster('edges', 'features', 4, save_model => 'model')",
        "prediction": "SELECT * FROM cluster_predict('model', 'edges', 'features')",
    }
    check_sql = "SELECT count(*) FROM fit JOIN prediction USING (node_id) HAVING count(*) < $min_rows"
    job.write_pipeline(
        steps,
        params={"min_rows": 12_000},
        ballista={"url": cluster.url, "staging": "staging"},
        sources=sources,
        checks=[{"name": "row_count", "sql": check_sql}],
        sinks=[{"from": "prediction", "path": "out", "format": "delta"}],
    )
    assert "Ballista" in job.run_pipeline("--param", "min_rows=12001", expected_status=3)
    assert not (job.directory / "model").exists()
    job.run_pipeline()
    assert (job.directory / "model").exists()
    actual = read_delta(job.directory / "out").sort_by("node_id").combine_chunks()
    assert compute_agreement(actual, fitted.prediction) >= 0.999
