"""File sources return what the files hold, at the version that was opened, or fail."""

import http.server
import math
import os
import subprocess
import sys
import threading
from datetime import datetime

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from ballista_servers import BallistaCluster
from deltalake import write_deltalake
from jobs import build_delta_options
from servers import TIMEOUT_SECONDS, serve_http

CONFLICT_MESSAGE = "was replaced, modified or deleted after its table was opened"
KNN_SQL = "SELECT count(*) AS n FROM knn_graph({}, 1)"


def write_table(path, table):
    """Writes in place, in the format of the extension."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        if path.suffix == ".parquet":
            pq.write_table(table, file, compression="none", use_dictionary=False, write_page_checksum=True)
        elif path.suffix == ".csv":
            pyarrow.csv.write_csv(table, file)
        elif path.suffix == ".jsonl":
            file.write(table.to_pandas().to_json(orient="records", lines=True).encode())
        else:
            with (pa.ipc.new_stream if path.suffix == ".arrows" else pa.ipc.new_file)(file, table.schema) as writer:
                writer.write_table(table, 100)
    return path


def create_features(last_value):
    return pa.table({"id": [1, 2, 3], "x": pa.array([[1.0], [2.0], [last_value]], pa.list_(pa.float32()))})


def run_failing_query(job, query):
    return job.run_command("sql", query, expected_status=1)


@pytest.mark.parametrize("table", ["'{path}'", "t"])
def test_statistics_do_not_replace_values(job, tmp_path, table):
    path = tmp_path / "t.parquet"
    columns = {"x": [1.0, math.nan, 1.0, 1.0], "s": ["a", "a", "b" * 5000, "c" * 5000]}
    columns["valid_to"] = pa.array([datetime(9999, 12, 31), *[datetime(2020, 1, 1)] * 3], pa.timestamp("us"))
    pq.write_table(pa.table(columns), path, row_group_size=2, use_deprecated_int96_timestamps=True, store_schema=False)
    subqueries = {
        "nan_count": "count(*) FROM {} WHERE isnan(x)",
        "unequal_count": "count(*) FROM {} WHERE x <> 1",
        "is_max_nan": "isnan(max(x)) FROM {}",
        "total_length": "sum(length(s)) FROM {}",
        "current_count": "count(*) FROM {} WHERE valid_to > '2027-01-01'",
    }
    columns = [f"(SELECT {sql.format(table.format(path=path))}) AS {name}" for name, sql in subqueries.items()]
    query = f"CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{path}'; SELECT {', '.join(columns)}"
    expected = {"nan_count": 1, "unequal_count": 1, "is_max_nan": True, "total_length": 10002, "current_count": 1}
    assert job.run_sql(query) == [expected]


def test_executors_do_not_prune_nan(job, binary, tmp_path):
    path = write_table(tmp_path / "t.parquet", pa.table({"x": [1.0, math.nan, 1.0]}))
    query = f"SELECT count(*) AS n FROM '{path}' WHERE x > 1"
    with BallistaCluster(binary, tmp_path, [[]]) as cluster:
        assert "RemoteExec" in job.run_command("sql", "--ballista", cluster.url, f"EXPLAIN {query}")
        assert job.run_sql(query, "--ballista", cluster.url) == [{"n": 1}]


def test_integer_statistics_still_prune(job, tmp_path):
    pq.write_table(pa.table({"n": range(40), "x": [0.5] * 40}), tmp_path / "t.parquet", row_group_size=10)
    plan = job.run_command("sql", f"EXPLAIN ANALYZE SELECT x FROM '{tmp_path}/t.parquet' WHERE n = 5")
    assert "row_groups_pruned_statistics=4 total → 1 matched" in plan
    assert "DataSourceExec" not in job.run_command("sql", f"EXPLAIN SELECT max(n) FROM '{tmp_path}/t.parquet'")


@pytest.mark.parametrize("query", ["SELECT max(x[1]) FROM {}", KNN_SQL])
def test_page_checksum_is_verified(job, tmp_path, query):
    path = write_table(tmp_path / "t.parquet", create_features(2.5))
    query = query.format(f"'{path}'")
    job.run_sql(query)
    values = pa.array([1.0, 2.0, 2.5], pa.float32()).buffers()[1].to_pybytes()
    path.write_bytes(path.read_bytes().replace(values, values[:-1] + b"\x41"))
    assert "checksum" in run_failing_query(job, query)


@pytest.mark.parametrize(("name", "size"), [("t.arrow", 4000), ("t.arrow", -1), ("t.arrows", 4000), ("t.arrows", -8)])
def test_truncated_arrow_file_is_rejected(job, tmp_path, name, size):
    path = write_table(tmp_path / name, pa.table({"n": range(1000)}))
    assert job.run_sql(f"SELECT count(*) AS n FROM '{path}'") == [{"n": 1000}]
    path.write_bytes(path.read_bytes()[:size])
    assert f"{name}: the file is truncated" in run_failing_query(job, f"SELECT count(*) FROM '{path}'")


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("b.parquet", b"", "b.parquet is empty"),
        ("b.csv", b"n\n2\n", "a.parquet and b.csv have different formats"),
        ("b.orc", b"ORC", "b.orc looks like a data file"),
        ("2027/01/b.parquet", b"PAR1", "the subdirectory 2027 contains data files"),
        ("k=1/_delta_log/0.json", b"{}", "the subdirectory k=1 is a Delta table"),
        ("manifest.json", b"{}", None),
        ("docs/README.md", b"text", None),
        ("_temporary/b.parquet", b"PAR1", None),
    ],
)
def test_directory_is_read_completely_or_rejected(job, request, tmp_path, is_remote, name, content, expected):
    files = {"a.parquet": write_table(tmp_path / "a.parquet", pa.table({"n": [1]})).read_bytes(), name: content}
    directory = request.getfixturevalue("s3_directory") if is_remote else tmp_path / "t"
    for relative_path, file_content in files.items():
        if is_remote:
            request.getfixturevalue("s3").put_object(f"{directory}/{relative_path}", file_content)
        else:
            (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            (directory / relative_path).write_bytes(file_content)
    if expected is None:
        assert job.run_sql(f"SELECT * FROM '{directory}/'") == [{"n": 1}]
    else:
        assert expected in run_failing_query(job, f"SELECT * FROM '{directory}/'")


def test_delta_partition_is_not_read_as_parquet(job, s3, s3_directory, tmp_path):
    for path in (f"{tmp_path}/t", f"{s3_directory}/t"):
        table = pa.table({"n": [1], "a": ["x y"], "b": [2]})
        write_deltalake(path, table, partition_by=["b", "a"], storage_options=build_delta_options(s3))
        for query in ("SELECT * FROM '{}'", "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}'"):
            assert f"in a partition of the Delta table {path}," in run_failing_query(job, query.format(f"{path}/b=2/"))
    [partition] = (tmp_path / "t/b=2").iterdir()
    assert "in a partition of the Delta table" in run_failing_query(job, f"SELECT * FROM '{partition}'")
    write_table(tmp_path / "plain/b=2/a.parquet", pa.table({"n": [1]}))
    assert job.run_sql(f"SELECT * FROM '{tmp_path}/plain/b=2/'") == [{"n": 1}]


def run_with_change_after_opening(job, source_path, sql, change_source, expected_status):
    """Runs `sql` on the source `s`. A path in SQL is opened after the sources, so its request triggers the change."""
    is_changed = threading.Event()

    class TriggerHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not is_changed.is_set():
                is_changed.set()
                change_source()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"n\n1\n")

    with serve_http(TriggerHandler) as server:
        steps = {"trigger": f"SELECT * FROM '{server.endpoint}/x.csv'", "result": sql}
        sinks = [{"from": "result", "path": "result.csv"}]
        job.write_pipeline(steps, sources={"s": {"path": str(source_path)}}, sinks=sinks)
        return job.run_pipeline(expected_status=expected_status)


@pytest.mark.parametrize("change", ["rename", "overwrite", "delete"])
@pytest.mark.parametrize("extension", ["parquet", "csv", "jsonl", "arrow", "float_lists.parquet"])
def test_changed_local_source_is_conflict(job, tmp_path, extension, change):
    has_lists = extension == "float_lists.parquet"
    # A constant column would be answered from the recorded version's statistics, without a read.
    old_table, new_table = (create_features(n) if has_lists else pa.table({"n": [n, n + 1]}) for n in (3, 4))
    path = write_table(tmp_path / f"t.{extension}", old_table)
    os.utime(path, (0, 0))
    # The replacement has the same size and modification time.
    replacement = write_table(tmp_path / f"new.{extension}", new_table)
    os.utime(replacement, (0, 0))
    changes = {
        "rename": lambda: replacement.rename(path),
        "overwrite": lambda: write_table(path, new_table),
        "delete": path.unlink,
    }
    sql = KNN_SQL.format("'s'") if has_lists else "SELECT * FROM s"
    assert CONFLICT_MESSAGE in run_with_change_after_opening(job, path, sql, changes[change], expected_status=1)
    assert not (tmp_path / "result.csv").exists()


def test_replacement_with_same_size_and_modification_time_is_not_skipped(job, tmp_path):
    job.write_pipeline(sources={"s": {"path": "t.csv"}}, sinks=[{"from": "s", "path": "result.csv"}])
    for content in ("n\n1\n", "n\n2\n"):
        (tmp_path / "t.csv").write_text(content)
        os.utime(tmp_path / "t.csv", (0, 0))
        job.run_pipeline()
        assert (tmp_path / "result.csv").read_text() == content
    assert "Skipped" in job.run_pipeline()


def test_file_added_after_opening_is_not_read(job, tmp_path):
    write_table(tmp_path / "t/a.parquet", pa.table({"n": [1]}))

    def add_file():
        write_table(tmp_path / "t/b.parquet", pa.table({"n": [2]}))

    run_with_change_after_opening(job, tmp_path / "t", "SELECT * FROM s", add_file, expected_status=0)
    assert (tmp_path / "result.csv").read_text() == "n\n1\n"


@pytest.mark.parametrize("new_values", [[3, 4], [3]])
def test_replaced_object_is_conflict(job, s3, s3_directory, tmp_path, new_values):
    def upload(values):
        content = write_table(tmp_path / "t.parquet", pa.table({"n": values})).read_bytes()
        s3.put_object(f"{s3_directory}/t/a.parquet", content)

    upload([1, 2])
    output = run_with_change_after_opening(job, f"{s3_directory}/t", "SELECT * FROM s", lambda: upload(new_values), 1)
    assert CONFLICT_MESSAGE in output


def test_object_replaced_before_download_is_retried(job, s3, s3_directory, proxy, tmp_path):
    url, pending_contents = f"{s3_directory}/t.csv", [b"n\n2\n"]
    s3.put_object(url, b"n\n1\n")

    def replace_before_download(method, path):
        if method == "GET" and path.endswith("t.csv") and pending_contents:
            s3.put_object(url, pending_contents.pop())

    proxy.inject_fault = replace_before_download
    job.write_pipeline(
        sources={"s": {"path": url}}, sinks=[{"from": "s", "path": "result.csv"}], retries=1, retry_delay="1ms"
    )
    assert CONFLICT_MESSAGE in job.run_pipeline()
    assert (tmp_path / "result.csv").read_text() == "n\n2\n"
    assert "Skipped" in job.run_pipeline()


@pytest.mark.parametrize("is_chunked", [False, True])
def test_web_source_without_validators_is_versioned_by_content(job, tmp_path, is_chunked):
    class GetOnlyHandler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_HEAD(self):
            self.send_error(405)

        def do_GET(self):
            content = self.server.content
            self.send_response(200)
            self.send_header(*(("Transfer-Encoding", "chunked") if is_chunked else ("Content-Length", len(content))))
            self.end_headers()
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(content), content) if is_chunked else content)

    with serve_http(GetOnlyHandler) as server:
        sources = {"s": {"path": f"{server.endpoint}/t.csv"}}
        job.write_pipeline(sources=sources, sinks=[{"from": "s", "path": "result.csv"}])
        for server.content, is_skipped in [(b"n\n1\n", False), (b"n\n1\n", True), (b"n\n2\n", False)]:
            assert ("Skipped" in job.run_pipeline()) == is_skipped
            assert (tmp_path / "result.csv").read_bytes() == server.content


def test_view_follows_its_files_outside_pipeline(job, tmp_path):
    path = write_table(tmp_path / "t.csv", pa.table({"a": [1], "b": [2]}))
    script = f"CREATE VIEW v AS SELECT * FROM '{path}'; COPY (SELECT {{}}) TO '{path}'; SELECT * FROM v"
    assert job.run_sql(script.format("4 AS b, 3 AS a"))[-1] == {"a": 3, "b": 4}
    assert "Register the table or create the view again" in run_failing_query(job, script.format("5 AS c"))


def measure_peak_memory(job, query):
    """Returns the output and the peak resident memory in MiB of a query under a limit of 100 MB."""
    command = [job.binary, "sql", "--format", "csv", "--threads", "2", "--memory-limit", "100M", query]
    # The peak of a direct child would include the memory of pytest before the exec.
    script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); "
    script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)"
    output = subprocess.check_output([sys.executable, "-c", script, *command], text=True, timeout=TIMEOUT_SECONDS)
    *lines, peak = output.splitlines()
    return lines[-1], int(peak)


@pytest.mark.parametrize(
    ("column_count", "row_count", "cell_size"), [(20_000, 1, 1), (2, 1, 8_000_000), (2, 4000, 25_000)]
)
def test_wide_csv_stays_within_memory_limit(job, tmp_path, column_count, row_count, cell_size):
    header = ",".join(f"c{index}" for index in range(column_count))
    (tmp_path / "t.csv").write_text(header + ("\n" + ",".join(["x" * cell_size] * column_count)) * row_count)
    _, baseline_peak = measure_peak_memory(job, "SELECT 1")
    result, peak = measure_peak_memory(job, f"SELECT sum(length(c1)) FROM '{tmp_path}/t.csv'")
    assert int(result) == row_count * cell_size
    assert peak - baseline_peak < 100


@pytest.mark.parametrize(
    ("prefix", "repeated", "count", "expected"),
    [
        ("", "c,", 50_000, "the file has 50,001 columns, but the limit is 50,000"),
        ("a,b\n1,", "x", 17 << 20, "the row on line 2 exceeds the limit of 16 MiB"),
        ("a,b\n" + "1,2\n" * 200 + '1,"', "x\n", 9 << 20, "the row on line 202 exceeds the limit of 16 MiB"),
    ],
    ids=["columns", "cell", "unterminated quote"],
)
def test_csv_beyond_limits_is_rejected(job, tmp_path, prefix, repeated, count, expected):
    (tmp_path / "t.csv").write_text(prefix + repeated * count + "z\n")
    assert expected in run_failing_query(job, f"SELECT count(*) FROM '{tmp_path}/t.csv'")
