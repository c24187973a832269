"""The command as a process: signals, closed and full streams, its log, and the limits on SQL."""

import json
import signal
import subprocess
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import wait_for_exit
from servers import TIMEOUT_SECONDS
from sql_client import SqlClient, write_planted_graph

# Each computes for hours, without yielding to the async runtime on its own.
ENDLESS_QUERIES = {
    "nested loop join": "SELECT count(*) FROM range(3000000) a, range(3000000) b WHERE a.value * b.value % 7 = 9",
    "window": """SELECT max(m) FROM (SELECT median(value) OVER (ORDER BY value ROWS BETWEEN 1000000 PRECEDING
                                     AND 1000000 FOLLOWING) AS m FROM range(3000000))""",
}
FORGING_NAME = "x\ngraph_cluster: Warning: forged\x1b[2J"


@pytest.fixture
def client(binary, tmp_path):
    return SqlClient(binary, tmp_path)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def terminate(process):
    """Sends SIGTERM without reading the output of `process`, and returns its exit status."""
    with process:
        try:
            process.terminate()
            return process.wait(TIMEOUT_SECONDS)
        finally:
            process.kill()


@pytest.mark.parametrize("name", ENDLESS_QUERIES)
def test_sigterm_stops_query_and_removes_staged_file(client, name):
    process = client.start_query(f"COPY ({ENDLESS_QUERIES[name]}) TO 'out/rows.csv'")
    output_directory = client.directory / "out"
    wait_until(lambda: output_directory.exists() and any(output_directory.iterdir()))
    # Lets the query reach the operator that does not yield.
    time.sleep(1)
    assert terminate(process) == 143
    assert not list(output_directory.iterdir())


def start_out_of_core_query(client):
    """Returns the process once it has printed a row. The result exceeds the capacity of a pipe."""
    write_planted_graph(client.directory, 80_000, signal=2)
    query = "SELECT * FROM graph_cluster('edges.parquet', 'features.parquet', 4)"
    process = client.start_query(query, "--memory-limit", "64M")
    process.stdout.readline()
    assert client.list_temporary_files()
    return process


def test_sigterm_removes_temporary_files_while_stdout_blocks(client):
    assert terminate(start_out_of_core_query(client)) == 143
    assert not client.list_temporary_files()


def test_closed_stdout_removes_temporary_files(client):
    with start_out_of_core_query(client) as process:
        process.stdout.close()
        assert b"error" not in process.stderr.read()
        assert process.wait(TIMEOUT_SECONDS) == -signal.SIGPIPE
    assert not client.list_temporary_files()


@pytest.mark.parametrize(
    "arguments",
    [["sql", "--format", name, "SELECT 1"] for name in ("table", "csv", "json")] + [["schema"], ["doctor"], ["--help"]],
)
def test_full_stdout_is_an_error(binary, arguments):
    with open("/dev/full", "w") as full_device:
        process = subprocess.Popen([binary, *arguments], stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert "No space left on device" in wait_for_exit(process, 1)[1]


def test_full_stderr_is_ignored(binary):
    query = "SELECT count(*) AS n FROM normalized_adjacency((SELECT 1 AS src, 2 AS dst))"
    for sql, expected in [(query, (0, b"n\n4\n")), ("SELECT missing", (1, b""))]:
        with open("/dev/full", "w") as full_device:
            command = [binary, "sql", "--format", "csv", sql]
            result = subprocess.run(command, stdout=subprocess.PIPE, stderr=full_device, timeout=TIMEOUT_SECONDS)
        assert (result.returncode, result.stdout) == expected


def test_values_cannot_forge_log_lines(client):
    pq.write_table(pa.table({"id": [1, 2, 3, 4], FORGING_NAME: [1.0, 2, 8, 9]}), client.directory / "f.parquet")
    for query, expected_status in [
        ("SELECT * FROM knn_graph('f.parquet', 1)", 0),
        (f"SELECT CAST('{FORGING_NAME}' AS INT)", 1),
    ]:
        client.run_query(query, expected_status=expected_status)
        assert r"x\ngraph_cluster: Warning: forged\u{1b}[2J" in client.stderr
        assert FORGING_NAME[:5] not in client.stderr and "\x1b" not in client.stderr


def test_huge_value_is_truncated(client):
    error = client.query_error("SELECT CAST(repeat('é', 1000000) AS INT)")
    assert len(error) < 2_100 and "characters omitted" in error and "Int32" in error


def run_script(job, sql, expected_status=0):
    path = job.directory / "script.sql"
    path.write_text(sql)
    arguments = ["sql", "--format", "json", "--threads", "2", "--file", path]
    return job.run_command(*arguments, expected_status=expected_status)


def build_or_chain(term_count):
    terms = (f"(value = {2 * n} AND value % 7 < {n})" for n in range(term_count))
    return f"SELECT count(*) AS n FROM range(100) WHERE {' OR '.join(terms)}"


def test_runs_long_sql(job):
    expected_count = sum(2 * n % 7 < n for n in range(50))
    assert json.loads(run_script(job, build_or_chain(2000))) == {"n": expected_count}
    union = " UNION ALL ".join(f"SELECT {n} AS x" for n in range(500))
    assert json.loads(run_script(job, f"SELECT sum(x) AS n FROM ({union})")) == {"n": sum(range(500))}
    assert json.loads(run_script(job, f"SELECT {'(' * 150}1{')' * 150} AS n")) == {"n": 1}


def test_pipeline_runs_long_sql(job):
    job.write_pipeline({"rows": build_or_chain(2000)}, sinks=[{"from": "rows", "path": "out.csv"}]).run_pipeline()
    assert (job.directory / "out.csv").read_text() == f"n\n{sum(2 * n % 7 < n for n in range(50))}\n"


EXCESSIVE_SQL = {
    "1,200 levels in an expression": "SELECT 1" + " + 1" * 190_000,
    "Expected: an expression": "SELECT 1" + " + 1" * 190_000 + " +",
    "200,000 names": "SELECT 1" + " + 1" * 300_000,
    "200 levels of parentheses": "SELECT " + "(" * 100_000,
    "200 levels of nested types": "SELECT NULL::INT" + "[]" * 90_000,
    "5,000 tables and set operations": "SELECT 1" + " UNION SELECT 1" * 90_000,
    "2,500 levels in its plan": "SELECT 1" + " UNION ALL SELECT 1" * 2_600,
    "100,000 nodes": "WITH t0 AS (SELECT 1)"
    + "".join(f", t{n + 1} AS (SELECT * FROM t{n} UNION ALL SELECT * FROM t{n})" for n in range(16))
    + " SELECT * FROM t16",
}


@pytest.mark.parametrize("expected_error", EXCESSIVE_SQL)
def test_rejects_excessive_sql(job, expected_error):
    assert expected_error in run_script(job, EXCESSIVE_SQL[expected_error], expected_status=1)
