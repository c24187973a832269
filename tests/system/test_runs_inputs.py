"""A run reads one version of each input, and is skipped only if its inputs and outputs are unchanged."""

import contextlib
import http.server
import shutil

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from jobs import RUN_DATE, get_sorted_rows, open_delta, read_delta, read_directory
from servers import serve_http
from test_runs import DAILY_SINK, GRAPH_STEPS

CSV_SINKS = [{"from": "t", "path": "out.csv"}]
NEXT_DATE = "2027-01-02"


@contextlib.contextmanager
def serve_file(get_content):
    """Serves `get_content()` at every path, without ETag and Last-Modified. Yields the base URL."""

    class FileHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content = get_content()
            size, byte_range = len(content), self.headers.get("Range")
            self.send_response_only(206 if byte_range else 200)
            if byte_range:
                first_byte, last_byte = map(int, byte_range.removeprefix("bytes=").split("-"))
                content = content[first_byte : last_byte + 1]
                self.send_header("Content-Range", f"bytes {first_byte}-{first_byte + len(content) - 1}/{size}")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_HEAD = do_GET

    with serve_http(FileHandler) as server:
        yield server.endpoint


@contextlib.contextmanager
def call_during_planning(callback):
    """Yields the SQL of a step. `callback` is called once: after the earlier steps are planned, before any executes."""
    pending_callbacks = [callback]

    def get_content():
        while pending_callbacks:
            pending_callbacks.pop()()
        return b"n\n1\n"

    with serve_file(get_content) as endpoint:
        yield f"SELECT * FROM '{endpoint}/trigger.csv'"


def is_executed(job, date=RUN_DATE):
    return ": succeeded" in job.run_pipeline(date=date)


def save_model(job, name, k):
    tables = ", ".join(f"({GRAPH_STEPS[table]})" for table in ("edges", "nodes"))
    job.run_sql(f"SELECT count(*) FROM graph_cluster({tables}, {k}, save_model => '{job.directory / name}')")


@pytest.mark.parametrize("table", ["s", "'in.csv'"])
def test_file_replaced_during_run_is_not_published_unchecked(job, table):
    sources = {"s": {"path": "in.csv"}} if table == "s" else {}
    checks = [{"name": "ages", "sql": f"SELECT * FROM {table} WHERE age > 100"}]
    for retries, expected_status in ((0, 1), (1, 0)):
        (job.directory / "in.csv").write_text("age,spend\n30,500\n")
        (job.directory / "new").write_text("spend,age\n700,40\n")
        with call_during_planning(lambda: (job.directory / "new").replace(job.directory / "in.csv")) as trigger:
            steps = {"t": f"SELECT age, spend FROM {table}", "trigger": trigger}
            job.write_pipeline(
                steps, sources=sources, checks=checks, sinks=CSV_SINKS, retries=retries, retry_delay="1ms"
            ).run_pipeline(expected_status=expected_status)
        assert (job.directory / "out.csv").exists() == (expected_status == 0)
    assert (job.directory / "out.csv").read_text() == "age,spend\n40,700\n"


@pytest.mark.parametrize("declared_format", [None, "delta"])
def test_all_references_to_table_read_one_version(job, declared_format):
    def append_row():
        write_deltalake(job.directory / "in", pa.table({"n": [1]}), mode="append")

    append_row()
    (job.directory / "link").symlink_to("in")
    sources = {"a": {"path": "in/"}, "b": {"path": "link", "format": declared_format}}
    counts = [f"(SELECT count(*) FROM {table}) AS n{i}" for i, table in enumerate(["a", "b", "'./in'", "'./link/'"])]
    with call_during_planning(append_row) as trigger:
        steps = {"trigger": trigger, "t": f"SELECT {', '.join(counts)}"}
        job.write_pipeline(steps, sources=sources, sinks=CSV_SINKS).run_pipeline()
    assert open_delta(job.directory / "in").version() == 1
    assert (job.directory / "out.csv").read_text() == "n0,n1,n2,n3\n1,1,1,1\n"
    inputs = [record for record in job.read_history()[0]["inputs"] if "trigger" not in record["name"]]
    assert [record["version"] for record in inputs] == ["0"] * 4


def test_model_replaced_during_run_fails_run(job):
    save_model(job, "model", 3)
    save_model(job, "new", 2)
    with call_during_planning(lambda: (job.directory / "new").replace(job.directory / "model")) as trigger:
        steps = {**GRAPH_STEPS, "t": "SELECT * FROM cluster_predict('model', 'edges', 'nodes')", "trigger": trigger}
        assert "changed during the run" in job.write_pipeline(steps, sinks=CSV_SINKS).run_pipeline(expected_status=1)
        assert not (job.directory / "out.csv").exists()
        assert is_executed(job)


def test_model_without_http_validators_is_versioned_by_content(job):
    save_model(job, "model", 3)
    content = bytearray((job.directory / "model").read_bytes())
    with serve_file(lambda: bytes(content)) as endpoint:
        steps = {**GRAPH_STEPS, "t": f"SELECT * FROM cluster_predict('{endpoint}/model', 'edges', 'nodes')"}
        assert is_executed(job.write_pipeline(steps, sinks=CSV_SINKS)) and not is_executed(job)
        content[-4] ^= 1
        assert "would run" in job.run_pipeline("--dry-run")


def test_run_is_repeated_if_saved_model_was_replaced(job):
    steps = {**GRAPH_STEPS, "t": "SELECT * FROM graph_cluster('edges', 'nodes', 3, save_model => 'model')"}
    assert is_executed(job.write_pipeline(steps)) and not is_executed(job)
    save_model(job, "model", 2)
    assert is_executed(job) and not is_executed(job)
    assert is_executed(job, NEXT_DATE) and not is_executed(job), "the model of a later run date is kept"


@pytest.mark.parametrize("mode", ["append", "replace_partition"])
def test_run_is_repeated_if_delta_commit_was_lost(job, mode):
    sink = {**DAILY_SINK, "format": "delta", "mode": mode}
    if mode == "append":
        del sink["partition"]
    job.write_pipeline({"t": "SELECT 1 AS n, $run_date AS day"}, sinks=[sink])
    assert is_executed(job) and is_executed(job, NEXT_DATE)
    (job.directory / "out/_delta_log/00000000000000000001.json").unlink()
    assert not is_executed(job) and is_executed(job, NEXT_DATE) and not is_executed(job, NEXT_DATE)
    assert get_sorted_rows(read_delta(job.directory / "out"), "day") == [(RUN_DATE,), (NEXT_DATE,)]


def test_run_is_repeated_if_published_files_were_removed(job):
    job.write_pipeline(
        {"t": "SELECT 1 AS n, $run_date AS day"}, sinks=[{"from": "t", "path": "out/", "mode": "append"}]
    )
    assert is_executed(job, NEXT_DATE)
    shutil.rmtree(job.directory / "out")
    assert is_executed(job) and is_executed(job, NEXT_DATE) and not is_executed(job)
    assert get_sorted_rows(read_directory(job.directory / "out"), "day") == [(RUN_DATE,), (NEXT_DATE,)]


@pytest.mark.parametrize("sink_format", ["delta", "parquet"])
def test_restated_date_invalidates_later_dates(job, sink_format):
    def write_amount(run_date, amount):
        (job.directory / f"{run_date}.csv").write_text(f"amount\n{amount}\n")

    sources = {
        "amounts": {"path": "${run_date}.csv"},
        "totals": {"path": "out/", "optional": True, "schema": {"total": "bigint", "day": "date"}},
    }
    sql = "SELECT amount + (SELECT coalesce(max(total), 0) FROM totals WHERE day < $run_date) AS total FROM amounts"
    job.write_pipeline({"t": sql}, sources=sources, sinks=[{**DAILY_SINK, "format": sink_format}])
    write_amount(RUN_DATE, 1)
    write_amount(NEXT_DATE, 10)
    assert is_executed(job) and is_executed(job, NEXT_DATE)
    assert not is_executed(job) and not is_executed(job, NEXT_DATE)
    write_amount(RUN_DATE, 2)
    assert is_executed(job) and is_executed(job, NEXT_DATE)
    assert not is_executed(job) and not is_executed(job, NEXT_DATE)
    assert job.run_sql(f"SELECT total FROM '{job.directory}/out' ORDER BY day") == [{"total": 2}, {"total": 12}]


@pytest.mark.parametrize(
    ("as_of", "expected"),
    [
        ("2020-01-01 00:00:00", "2020-01-01 08:00:00"),
        ("2020-01-01T00:00:00+02:00", "2019-12-31 22:00:00"),
        ("2020-01-01 00:00:00 Europe/Berlin", "2019-12-31 23:00:00"),
        ("2020-11-01 01:30:00", "skips or repeats"),
    ],
)
def test_as_of_timestamp_is_resolved_in_time_zone(job, as_of, expected):
    write_deltalake(job.directory / "in", pa.table({"n": [1]}))
    schedule = {"cron": "0 2 * * *", "timezone": "America/Vancouver"}
    job.write_pipeline(sources={"s": {"path": "in", "as_of": as_of}}, schedule=schedule)
    assert expected in job.run_pipeline(expected_status=2 if "skips" in expected else 1).replace("T", " ")
