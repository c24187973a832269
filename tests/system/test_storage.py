"""Reading and writing object store and HTTP URLs."""

import contextlib
import functools
import gzip
import http.server
import json
import time
import urllib.parse

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from jobs import build_delta_options
from servers import ACCESS_KEY_ID, SECRET_ACCESS_KEY, serve_azure_blobs, serve_http

GRAPH_SQL = """
    CREATE TABLE nodes AS
    SELECT value AS id, 4 * (value % 3) + sin(value) AS x, 4 * ((value + 1) % 3) + cos(7 * value) AS y FROM range(120);
    CREATE TABLE edges AS
    SELECT a.value AS src, (a.value + 3 * b.value * b.value) % 120 AS dst FROM range(120) a, range(1, 5) b;"""


@pytest.mark.parametrize("extension", ["parquet", "csv", "jsonl", "arrow"])
def test_output_round_trips_as_file_and_directory(job, s3_directory, s3, extension):
    for part in (1, 2):
        job.run_sql("SELECT value AS n FROM range(5)", "--output", f"{s3_directory}/a b/part={part}/rows.{extension}")
    s3.put_object(f"{s3_directory}/a b/_SUCCESS", b"")
    s3.put_object(f"{s3_directory}/a b/_temporary/0/rows.{extension}", b"partial file")
    s3.put_object(f"{s3_directory}/a b2/rows.{extension}", b"another table")
    file_url = f"{s3_directory}/a b/part=1/rows.{extension}"
    query = f"SELECT (SELECT sum(n) FROM '{file_url}') AS a, sum(n * part) AS b FROM t"
    assert job.run_sql(query, "--table", f"t={s3_directory}/a b") == [{"a": 10, "b": 30}]


def test_large_file_uses_multipart_upload(job, s3_directory, s3):
    job.run_sql("SELECT value AS n FROM range(5000000)", "--output", f"{s3_directory}/large.arrow")
    assert s3.filesystem.get_file_info(f"{s3_directory.removeprefix('s3://')}/large.arrow").size > 32 << 20
    assert job.run_sql(f"SELECT sum(n) AS n FROM '{s3_directory}/large.arrow'") == [{"n": 5000000 * 4999999 // 2}]


def test_failed_query_preserves_existing_object(job, s3_directory):
    job.run_sql("SELECT 1 AS n", "--output", f"{s3_directory}/x.csv")
    job.run_command(
        "sql", "--output", f"{s3_directory}/x.csv", "SELECT 1 / (90000 - value) FROM range(100000)", expected_status=1
    )
    assert job.run_sql(f"SELECT * FROM '{s3_directory}/x.csv'") == [{"n": 1}]


def test_remote_csv_is_normalized(job, s3_directory, s3):
    s3.put_object(f"{s3_directory}/x.csv.gz", gzip.compress("\ufeffExport\r\n\r\nid;n\r\n007;1\r\n008;2\r\n".encode()))
    assert job.run_sql(f"SELECT * FROM '{s3_directory}/x.csv.gz' ORDER BY n") == [
        {"id": "007", "n": 1},
        {"id": "008", "n": 2},
    ]


def test_model_round_trips_through_store(job, s3_directory):
    fit_sql = f"""{GRAPH_SQL}
        CREATE TABLE fit AS SELECT * FROM graph_cluster('edges', 'nodes', 3, save_model => '{s3_directory}/model');
        SELECT node_id, cluster_id FROM fit ORDER BY 1"""
    predict_sql = f"""{GRAPH_SQL}
        SELECT node_id, cluster_id FROM cluster_predict('{s3_directory}/model', 'edges', 'nodes') ORDER BY 1"""
    expected = job.run_sql(fit_sql)
    assert len(expected) == 120 and job.run_sql(predict_sql) == expected


def test_delta_path_reads_latest_version(job, s3_directory, s3, tmp_path):
    for path in (f"{s3_directory}/t", str(tmp_path / "a b" / "t")):
        for n in (1, 2):
            table = pa.table({"n": [n], "kind": ["a/b c"], "x": [[0.5, 1.5]]})
            write_deltalake(
                path, table, mode="overwrite", partition_by=["kind"], storage_options=build_delta_options(s3)
            )
        query = "SELECT t.* FROM t JOIN (SELECT 'a/b c' AS kind) k USING (kind)"
        assert job.run_sql(query, "--table", f"t={path}") == [{"n": 2, "kind": "a/b c", "x": [0.5, 1.5]}]


def test_http_parquet_without_range_requests(job, tmp_path):
    pq.write_table(pa.table({"n": [1, 2]}), tmp_path / "x.parquet")
    with serve_http(functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        assert job.run_sql(f"SELECT sum(n) AS n FROM '{server.endpoint}/x.parquet'") == [{"n": 3}]
        assert "No such file" in job.run_command(
            "sql", f"SELECT * FROM '{server.endpoint}/y.parquet'", expected_status=1
        )


@pytest.mark.parametrize(
    ("url", "advice"),
    [("s3://b/x.csv", "AWS_ACCESS_KEY_ID"), ("gs://b/x.csv", "GOOGLE_APPLICATION"), ("az://b/x.csv", "ACCOUNT_KEY")],
)
def test_missing_credentials_send_no_request(job, tmp_path, url, advice):
    requests = []

    class RecordingHandler(http.server.BaseHTTPRequestHandler):
        def parse_request(self):
            requests.append(self.raw_requestline)

    # If the credential check regressed, these settings would still direct every request to the local server.
    with serve_http(RecordingHandler) as server:
        names = ["AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT", "GOOGLE_BASE_URL", "AZURE_ENDPOINT", "AZURE_MSI_ENDPOINT"]
        job.env = {name: server.endpoint for name in [*names, "http_proxy", "https_proxy"]}
        job.env.update(HOME=str(tmp_path), no_proxy="", NO_PROXY="", AZURE_STORAGE_ACCOUNT_NAME="account")
        job.env.update(
            {name: server.endpoint.removeprefix("http://") for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP")}
        )
        for arguments in (["--table", f"t={url}", "SELECT 1"], ["--output", url, "SELECT 1"]):
            message = job.run_command("sql", *arguments, expected_status=1)
            assert advice in message and "GRAPHCLUSTER_INSTANCE_ROLE" in message
    assert not requests


def test_instance_role_is_used_when_enabled(job, s3_directory):
    class MetadataHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            credentials = {
                "AccessKeyId": ACCESS_KEY_ID,
                "SecretAccessKey": SECRET_ACCESS_KEY,
                "Token": "",
                "Expiration": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 3600)),
            }
            self.send_response(200)
            self.end_headers()
            self.wfile.write((json.dumps(credentials) if self.path.endswith("/role") else "role").encode())

        do_PUT = do_GET

    with serve_http(MetadataHandler) as metadata:
        del job.env["AWS_ACCESS_KEY_ID"], job.env["AWS_SECRET_ACCESS_KEY"]
        job.env.update(AWS_METADATA_ENDPOINT=metadata.endpoint, GRAPHCLUSTER_INSTANCE_ROLE="true")
        job.run_sql("SELECT 1 AS n", "--output", f"{s3_directory}/x.csv")
        assert job.run_sql(f"SELECT * FROM '{s3_directory}/x.csv'") == [{"n": 1}]


@pytest.mark.parametrize(
    ("env", "url", "expected"),
    [
        ({}, "{s3_directory}/none.parquet", "No such file"),
        ({}, "s3://no-such-bucket/x/", "s3://no-such-bucket/x"),
        ({"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "{s3_directory}/x.parquet", "403"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1:9"}, "{s3_directory}/x.parquet", "AWS_ENDPOINT_URL must be a URL"),
        (
            {"AWS_SESSION_TOKEN": "wrong-secret\nmore"},
            "{s3_directory}/x.parquet",
            "AWS_SESSION_TOKEN must contain only",
        ),
        ({}, "s3://me:wrong-secret@lake/x.parquet", "cannot have a login"),
        ({}, "{s3_directory}/x.parquet?sig=wrong-secret", "cannot have a login"),
        ({}, "ftp://127.0.0.1/x.parquet", "no object store"),
    ],
)
def test_errors_report_cause_without_secret(job, s3_directory, env, url, expected):
    job.env.update(env)
    message = job.run_command(
        "sql", "--table", f"t={url.format(s3_directory=s3_directory)}", "SELECT 1", expected_status=1
    )
    assert expected in message and "wrong-secret" not in message


def test_azure_containers_have_separate_stores(job, tmp_path):
    for container, n in (("one", 1), ("two", 2)):
        write_deltalake(tmp_path / container / "t", pa.table({"n": [n, 10 * n]}))
        pq.write_table(pa.table({"n": [n]}), tmp_path / container / "x.parquet")
    tables = {"a": ("one", "t"), "b": ("two", "t"), "c": ("two", "x.parquet")}
    subqueries = [
        f"(SELECT sum(n) FROM 'abfss://{container}@account.dfs.core.windows.net/{path}') AS {name}"
        for name, (container, path) in tables.items()
    ]
    with serve_azure_blobs(tmp_path) as server:
        job.env = {"AZURE_ENDPOINT": server.endpoint, "AZURE_STORAGE_ACCOUNT_KEY": "a2V5a2V5"}
        assert job.run_sql(f"SELECT {', '.join(subqueries)}") == [{"a": 11, "b": 22, "c": 2}]


def test_pipeline_credentials_override_environment(job, tmp_path):
    (tmp_path / "lake").mkdir()
    (tmp_path / "lake/x.csv").write_text("n\n1\n")
    job.write_pipeline(
        storage={"azure_storage_sas_token": "sv=1&sig=signed"}, sources={"s": {"path": "az://lake/x.csv"}}
    )
    with serve_azure_blobs(tmp_path) as server:
        job.env = {"AZURE_ENDPOINT": server.endpoint, "AZURE_STORAGE_ACCOUNT_NAME": "account"}
        job.env["AZURE_STORAGE_ACCOUNT_KEY"] = "a2V5a2V5"
        job.run_pipeline()
    assert {("sig=signed" in path, key) for path, key in server.requests} == {(True, None)}


def test_idle_timeout_fails_only_stalled_download(job):
    delays = []
    content = b"n\n" + b"1\n" * 7

    class SlowHandler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response_only(200)
            self.send_header("Content-Length", len(content))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            with contextlib.suppress(OSError):
                for line in content.splitlines(keepends=True):
                    self.wfile.write(line)
                    time.sleep(delays[-1])

    with serve_http(SlowHandler) as server:
        job.env = {"AWS_ENDPOINT_URL": server.endpoint, "AWS_SKIP_SIGNATURE": "true", "AWS_TIMEOUT": "2s"}
        query = "SELECT sum(n) AS n FROM 's3://lake/x.csv'"
        delays.append(0.5)
        assert job.run_sql(query) == [{"n": 7}]
        delays.append(30)
        assert "timed out" in job.run_command("sql", query, expected_status=1)


def test_upload_timeout_scales_with_size(job, s3_directory, proxy):
    job.env["AWS_TIMEOUT"] = "2s"
    put_paths = []

    def delay_put(method, path):
        if method == "PUT":
            put_paths.append(path)
            time.sleep(3)

    proxy.inject_fault = delay_put
    job.run_sql("SELECT value AS n FROM range(500000)", "--output", f"{s3_directory}/x.arrow")
    assert len(put_paths) == 1


def test_credentials_limited_to_prefix(job, s3_directory, s3, proxy):
    """The proxy enforces a policy for the objects under, and the listing of, `plain/day=1/`, `delta/` and `out/`."""
    prefixes = tuple(f"{s3_directory.removeprefix('s3://lake/')}/{name}/" for name in ("plain/day=1", "delta", "out"))

    def enforce_policy(method, path):
        url = urllib.parse.urlsplit(path)
        key = urllib.parse.unquote(url.path).removeprefix("/lake").lstrip("/")
        return None if (key or dict(urllib.parse.parse_qsl(url.query)).get("prefix", "")).startswith(prefixes) else 403

    s3.put_object(f"{s3_directory}/plain/day=1/a.csv", b"n\n1\n")
    write_deltalake(f"{s3_directory}/delta", pa.table({"n": [2]}), storage_options=build_delta_options(s3))
    proxy.inject_fault = enforce_policy
    steps = {"t": f"SELECT * FROM '{s3_directory}/plain/day=1/' UNION ALL SELECT * FROM '{s3_directory}/delta'"}
    job.write_pipeline(steps, sinks=[{"from": "t", "path": f"{s3_directory}/out/"}]).run_pipeline()
    assert job.run_sql(f"SELECT sum(n) AS n FROM '{s3_directory}/out/'") == [{"n": 3}]


@pytest.mark.parametrize("name", ["x.csv", "x"])
def test_forbidden_optional_file_is_not_empty_table(job, s3_directory, s3, proxy, name):
    s3.put_object(f"{s3_directory}/{name}", b"n\n1\n")
    proxy.inject_fault = lambda method, path: 403 if method == "HEAD" else None
    source = {"path": f"{s3_directory}/{name}", "format": "csv", "optional": True, "schema": {"n": "bigint"}}
    assert "403" in job.write_pipeline(sources={"s": source}).run_pipeline(expected_status=1)


@pytest.mark.parametrize("variable", ["AWS_REGION", "AWS_DEFAULT_REGION"])
@pytest.mark.parametrize("setting", ["aws_region", "aws_default_region"])
def test_pipeline_region_overrides_environment(job, variable, setting):
    signed_regions = set()

    class RecordingHandler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            signed_regions.add(self.headers["Authorization"].split("/")[2])
            self.send_error(400)

    job.write_pipeline(storage={setting: "eu-west-1"}, sources={"s": {"path": "s3://lake/x.csv"}})
    with serve_http(RecordingHandler) as server:
        job.env = {"AWS_ENDPOINT_URL": server.endpoint, variable: "us-west-2"}
        job.env.update(AWS_ACCESS_KEY_ID=ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY=SECRET_ACCESS_KEY)
        job.run_pipeline(expected_status=1)
    assert signed_regions == {"eu-west-1"}


def test_unsupported_google_credentials_are_named(job, tmp_path):
    (tmp_path / "credentials.json").write_text('{"type": "external_account"}')
    (tmp_path / "lake").mkdir()
    (tmp_path / "lake/x.csv").write_text("n\n1\n")
    query = "SELECT * FROM 'gs://lake/x.csv'"
    # The Azure mock also answers Google's requests for a single object.
    with serve_azure_blobs(tmp_path) as server:
        job.env = {"GOOGLE_BASE_URL": server.endpoint, "GOOGLE_APPLICATION_CREDENTIALS": f"{tmp_path}/credentials.json"}
        message = job.run_command("sql", query, expected_status=1)
        assert "type 'external_account', but only service_account and authorized_user" in message
        job.env["GOOGLE_SKIP_SIGNATURE"] = "true"
        assert job.run_sql(query) == [{"n": 1}]
