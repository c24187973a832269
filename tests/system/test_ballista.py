"""Plain SQL queries on a Ballista cluster, and the cluster's servers. See also test_out_of_core.py."""

import http.server
import os
import socket
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ballista_servers import BallistaCluster
from servers import find_free_ports, serve_http, serve_proxy
from sql_client import SqlClient, write_planted_graph

WINDOW = "OVER (PARTITION BY g ORDER BY w)"
FIRST_IDS = "(SELECT * FROM 'ids/' WHERE id < 30)"


@pytest.fixture(scope="module")
def cluster(binary, tmp_path_factory):
    with BallistaCluster(binary, tmp_path_factory.mktemp("cluster"), [[], ["--trainer"]]) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def client(binary, tmp_path_factory):
    """A client whose directory has a graph, and the tables ids/ and rows/ with three Parquet files each."""
    client, rng = SqlClient(binary, tmp_path_factory.mktemp("tables")), np.random.default_rng(0)
    write_planted_graph(client.directory, 12_000)
    ids = pa.table({"id": np.arange(300)})
    rows = pa.table({"g": rng.integers(200, size=3000), "w": rng.permutation(3000)})
    for name, table in [("ids", ids), ("rows", rows)]:
        (client.directory / name).mkdir()
        rows_per_file = len(table) // 3
        for index in range(3):
            path = client.directory / name / f"{index}.parquet"
            pq.write_table(table.slice(index * rows_per_file, rows_per_file), path)
    return client


@pytest.mark.parametrize(
    "query",
    [
        "SELECT dst, count(*) AS n FROM 'edges.parquet' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20",
        "SELECT count(*) FROM 'edges.parquet' a JOIN 'edges.parquet' b ON a.dst = b.src WHERE a.src < (SELECT 500)",
        "SELECT sum(id) FROM 'features.parquet' WHERE id NOT IN (SELECT src FROM 'edges.parquet')",
        "SELECT 'n' || value, max(dst) FROM range(9) JOIN 'edges.parquet' ON value = src GROUP BY 1 ORDER BY 1",
        "SELECT round(cluster_nmi(src % 4, dst % 4), 6) FROM 'edges.parquet'",
    ],
)
def test_distributed_query_matches_local_result(client, cluster, query):
    initial_count = cluster.count_rows("CopyInput")
    assert client.run_query(query, "--ballista", cluster.url) == client.run_query(query)
    assert cluster.count_rows("CopyInput") > initial_count


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT sum(x) FROM (SELECT lag(nullif(w % 5, 0)) IGNORE NULLS {WINDOW} AS x FROM 'rows/')",
        f"SELECT sum(x) FROM (SELECT sum(w) FILTER (WHERE w % 2 = 0) {WINDOW} AS x FROM 'rows/')",
        f"""SELECT sum(x), sum(y) FROM (SELECT nth_value(w, 2) {WINDOW} AS x,
            nth_value(w, 2) OVER (PARTITION BY g ORDER BY w DESC) AS y FROM 'rows/')""",
        f"""SELECT count(*), sum(x) FROM (SELECT g, lag(nullif(w % 5, 0)) IGNORE NULLS {WINDOW} AS x FROM 'rows/')
            JOIN 'ids/' ON g = id""",
        f"SELECT count(*), count(w) FROM {FIRST_IDS} LEFT JOIN 'rows/' ON w < id - 20",
        f"SELECT count(*) FROM {FIRST_IDS} a WHERE NOT EXISTS (SELECT 1 FROM 'rows/' WHERE w < a.id - 20)",
        "SELECT id FROM 'ids/' WHERE id < 1 AND id NOT IN (SELECT g + 1 FROM 'rows/')",
        """SET datafusion.optimizer.prefer_hash_join = true;
           SELECT id, w FROM 'ids/0.parquet' FULL JOIN 'rows/0.parquet' ON id = g ORDER BY 1, 2""",
        "SELECT g, count(*) FROM (SELECT * FROM 'rows/' ORDER BY w OFFSET 2900) GROUP BY 1 ORDER BY 1",
        "SELECT g FROM 'rows/' WHERE w = (SELECT max(id) FROM 'ids/')",
        "SET datafusion.execution.time_zone = '+05:00'; SELECT min(to_timestamp(w)) FROM 'rows/' WHERE g > 0",
    ],
)
def test_unsupported_plan_falls_back_to_client(client, cluster, query):
    query = f"SET datafusion.execution.target_partitions = 3; {query}"
    assert client.run_query(query, "--ballista", cluster.url) == client.run_query(query)


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT sum(x) FROM (SELECT lag(w) {WINDOW} AS x FROM 'rows/')",
        "SELECT count(*) FROM 'ids/' JOIN 'rows/' ON id = g WHERE abs(w - 5) > 9 AND to_timestamp(w) < now()",
    ],
)
def test_supported_windows_joins_and_functions_run_remotely(client, cluster, query):
    query = f"SET datafusion.execution.target_partitions = 3; {query}"
    initial_count = cluster.count_rows("CopyInput")
    assert b"RemoteExec" in client.run_query(query.replace("; ", "; EXPLAIN FORMAT indent "), "--ballista", cluster.url)
    assert client.run_query(query, "--ballista", cluster.url) == client.run_query(query)
    assert cluster.count_rows("CopyInput") == initial_count + 1


def test_task_error_keeps_its_message(client, cluster):
    query = "SELECT sum(CAST('n' || w AS INT)) FROM 'rows/' WHERE w = 7"
    local_message = client.query_error(query).removeprefix("error: ")
    assert "'n7'" in local_message
    assert client.query_error(query, "--ballista", cluster.url).endswith(f"{cluster.url}: {local_message}")


class TokenEchoHandler(http.server.BaseHTTPRequestHandler):
    """A mock S3 server that rejects every request, and quotes the session token in its response."""

    def do_GET(self):
        body = f"bad token {self.headers['x-amz-security-token']}".encode()
        self.send_response(403)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_task_error_redacts_executor_secret(client, binary, tmp_path, s3):
    url = f"{s3.generate_directory_url()}/rows.parquet"
    pq.write_table(pa.table({"x": [1, 2]}), url.removeprefix("s3://"), filesystem=s3.filesystem)
    with serve_http(TokenEchoHandler) as server:
        executor_env = s3.env | {"AWS_ENDPOINT_URL": server.endpoint, "AWS_SESSION_TOKEN": "hunter2"}
        with BallistaCluster(binary, tmp_path, [[]], executor_env) as cluster:
            query = f"SELECT sum(x * x) FROM '{url}'"
            client.run_query(query, "--ballista", cluster.url, env=s3.env, expected_status=1)
    assert "hunter2" not in client.stderr + cluster.executors[0].read_log()
    assert "bad token ***" in client.stderr


@pytest.mark.parametrize(("http_status", "expected_attempts"), [(403, 1), (503, 2)])
def test_task_error_kind_decides_pipeline_retry(job, binary, s3, s3_directory, http_status, expected_attempts):
    url = f"{s3_directory}/rows.parquet"
    pq.write_table(pa.table({"x": [1, 2]}), url.removeprefix("s3://"), filesystem=s3.filesystem)
    # Only the executor's requests go through the proxy.
    with serve_proxy(s3.ports["s3.port"]) as proxy:
        proxy.inject_fault = lambda method, path: http_status
        with BallistaCluster(binary, job.directory, [[]], s3.env | {"AWS_ENDPOINT_URL": proxy.endpoint}) as cluster:
            job.write_pipeline(
                {"t": "SELECT sum(x * x) AS n FROM s"},
                ballista={"url": cluster.url},
                sources={"s": {"path": url}},
                sinks=[{"from": "t", "path": "out.csv"}],
                retries=1,
                retry_delay="1ms",
            )
            assert f"a job failed on the Ballista cluster at {cluster.url}" in job.run_pipeline(expected_status=1)
    assert [run["attempts"] for run in job.read_history()] == [expected_attempts]


def test_unreachable_scheduler_fails_fast(client):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        for port in [*find_free_ports(1), unresponsive_socket.getsockname()[1]]:
            start_time, url = time.monotonic(), f"http://127.0.0.1:{port}"
            assert f"cannot reach the Ballista scheduler at {url}" in client.query_error("SELECT 1", "--ballista", url)
            assert time.monotonic() - start_time < 15


def test_rejects_invalid_scheduler_and_staging_urls(client):
    assert "hunter2" not in client.query_error("SELECT 1", "--ballista", "http://me:hunter2@127.0.0.1:1")
    assert "without a password" in client.stderr
    for staging in ["http://hunter2@127.0.0.1:1/staging", "file://elsewhere/staging"]:
        error = client.query_error("SELECT 1", "--ballista", "http://127.0.0.1:1", "--staging", staging)
        assert error.startswith("error: staging: ") and "hunter2" not in error
    client.run_query("SELECT 1", "--staging", "staging", expected_status=2)


def test_servers_listen_on_loopback_only(cluster):
    listen_state, loopback_prefix = "0A", "0100007F:"
    paths = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
    sockets = [line.split() for path in paths if path.exists() for line in path.read_text().splitlines()[1:]]
    for server in cluster.servers:
        open_files = {os.readlink(link) for link in Path(f"/proc/{server.process.pid}/fd").iterdir() if link.exists()}
        addresses = [row[1] for row in sockets if row[3] == listen_state and f"socket:[{row[9]}]" in open_files]
        assert addresses
        assert all(address.startswith(loopback_prefix) for address in addresses)
