"""Iceberg sources, sinks and catalogs, verified against pyiceberg."""

import http.server
import json
import threading
import time
from datetime import UTC, datetime

import pyarrow as pa
from iceberg_tables import create_iceberg_table, edit_metadata
from jobs import get_sorted_rows
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.types import LongType
from servers import DROP_RESPONSE, serve_http, serve_proxy
from sinks import ICEBERG_TABLE, NEXT_RUN_DATE, open_iceberg_catalog, summarize_source


def test_reads_pyiceberg_table(job):
    catalog = open_iceberg_catalog(job)
    catalog.create_namespace("a")
    data = pa.table({"n": [1, 2, 4], "kind": ["x", "y z/%", "y z/%"]})
    table = catalog.create_table("a.t", data.schema)
    with table.update_spec() as spec:
        spec.add_identity("kind")
    table.append(data)
    first_snapshot_id, first_snapshot_time = table.current_snapshot().snapshot_id, datetime.now(UTC).isoformat()
    time.sleep(0.01)
    table.delete("n = 2")
    source = {"catalog": "lake", "table": "a.t"}
    assert summarize_source(job, source) == "5,2"
    assert summarize_source(job, source, "kind = 'y z/%' AND n > 1") == "4,1"
    assert summarize_source(job, {**source, "version": first_snapshot_id}) == "7,3"
    assert summarize_source(job, {**source, "as_of": first_snapshot_time}) == "7,3"
    assert "no snapshot" in summarize_source(job, {**source, "as_of": "2020-01-01"}, expected_status=1)
    assert "no such table" in summarize_source(job, {**source, "table": "a.other"}, expected_status=1)


def test_rest_catalog_round_trip_with_lost_commit_response(job, s3_directory, s3):
    properties, dropped_paths = s3.create_catalog(), []

    def drop_first_commit_response(method, path):
        if method == "POST" and path.endswith("/tables/t") and not dropped_paths:
            dropped_paths.append(path)
            return DROP_RESPONSE

    table, steps = {"catalog": "rest", "table": "a.t"}, {"t": "SELECT count(*) AS n FROM s"}
    with serve_proxy(s3.ports["s3.port.iceberg"]) as proxy:
        proxy.inject_fault = drop_first_commit_response
        catalogs = {"rest": {"type": "rest", "uri": proxy.endpoint, "properties": {"prefix": properties["prefix"]}}}
        sources = {"s": {**table, "optional": True, "schema": {"n": "bigint"}}}
        job.write_pipeline(steps, catalogs=catalogs, sources=sources, sinks=[{"from": "t", **table}]).run_pipeline()
        job.run_pipeline("--force")
        pyiceberg_table = RestCatalog("rest", **properties, **s3.iceberg_properties).load_table("a.t")
        pyiceberg_table.append(pa.table({"n": [7]}))
        job.run_pipeline(date=NEXT_RUN_DATE)
    assert dropped_paths and get_sorted_rows(pyiceberg_table.refresh().scan().to_arrow(), "n") == [(0,), (2,), (7,)]


def test_read_uses_current_schema(job):
    catalog, source = open_iceberg_catalog(job), {"catalog": "lake", "table": "a.t"}
    catalog.create_namespace("a")
    table = catalog.create_table("a.t", pa.schema({"id": pa.int64()}))
    message = summarize_source(job, {**source, "optional": True}, "id > 0", expected_status=2)
    assert message.count("No field named n") == 1
    table.append(pa.table({"id": [77, 78]}))
    with table.update_schema() as schema:
        schema.add_column("n", LongType())
    assert summarize_source(job, source) == ",2"
    table.append(pa.table({"id": [2], "n": [5]}))
    assert summarize_source(job, source) == "5,3"
    with table.update_schema() as schema:
        schema.rename_column("n", "m").rename_column("id", "n")
    assert summarize_source(job, source, "n > 2") == "155,2"


def test_reads_reordered_and_renamed_columns(job):
    data = pa.table({"id": [1], "a": [10], "b": [200]})
    table = create_iceberg_table(job, data.schema)
    table.append(data)
    with table.update_schema() as schema:
        schema.move_before("b", "a")
    with table.update_schema() as schema:
        schema.rename_column("a", "n")
    table.append(pa.table({"id": [2], "b": [400], "n": [20]}))
    assert summarize_source(job, ICEBERG_TABLE, "id + b > 0") == "30,2"


def test_added_column_uses_initial_default(job):
    table = create_iceberg_table(job, pa.schema({"id": pa.int64()}))
    table.append(pa.table({"id": [1, 2]}))
    with table.update_schema() as schema:
        schema.add_column("n", LongType(), default_value=7)
    # Defaults need version 3, which pyiceberg does not write.
    with edit_metadata(table) as metadata:
        metadata.update({"format-version": 3, "next-row-id": 0})
    assert summarize_source(job, ICEBERG_TABLE, "n = 7") == "14,2"


def test_rejects_time_travel_to_expired_snapshot(job):
    table, snapshot_ids, sources = create_iceberg_table(job, pa.schema({"n": pa.int64()})), [], []
    for n in (1, 2, 4):
        table.append(pa.table({"n": [n]}))
        snapshot_ids.append(table.current_snapshot().snapshot_id)
        sources.append(
            {**ICEBERG_TABLE, "as_of": datetime.now(UTC).isoformat(), "optional": True, "schema": {"n": "bigint"}}
        )
        time.sleep(0.01)
    assert summarize_source(job, {**sources[0], "as_of": "2020-01-01"}) == ",0"
    assert summarize_source(job, sources[0]) == "1,1"
    for index in (1, 0):
        table.maintenance.expire_snapshots().by_id(snapshot_ids[index]).commit()
        assert "has expired" in summarize_source(job, sources[1], expected_status=1)
    assert summarize_source(job, sources[2]) == "7,3"


def write_rest_pipeline(job, endpoint, **properties):
    catalogs = {"lake": {"type": "rest", "uri": endpoint, "properties": properties}}
    return job.write_pipeline({"t": "SELECT 1 AS n"}, catalogs=catalogs, sinks=[{"from": "t", **ICEBERG_TABLE}])


def serve_json(get_response):
    class JsonHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps(get_response(self.path)).encode())

        do_POST = do_GET

    return serve_http(JsonHandler)


def test_publish_requests_fresh_catalog_token(job, s3_directory, s3):
    """A token that is issued during planning may expire while the steps run."""
    properties, steps_finished_at_request = s3.create_catalog(), []

    def issue_token(_path):
        record_paths = (job.directory / ".graphcluster/history").glob("*/*/*.json")
        steps_finished_at_request.append(any(json.loads(path.read_text())["steps"] for path in record_paths))
        return {"access_token": "short-lived", "token_type": "bearer", "expires_in": 1}

    with (
        serve_json(issue_token) as token_server,
        serve_proxy(s3.ports["s3.port.iceberg"], dropped_header="Authorization") as proxy,
    ):
        oauth_properties = {"credential": "id:client-secret", "oauth2-server-uri": token_server.endpoint}
        write_rest_pipeline(job, proxy.endpoint, prefix=properties["prefix"], **oauth_properties).run_pipeline()
    assert not steps_finished_at_request[0] and steps_finished_at_request[-1]


def test_error_omits_unparsable_catalog_response(job):
    def get_response(path):
        return {"defaults": {}, "overrides": {}} if "config" in path else {"config": {"s3.session-token": "vended"}}

    with serve_json(get_response) as server:
        message = write_rest_pipeline(job, server.endpoint).run_pipeline(expected_status=1)
    assert "cannot parse the catalog's response: missing field" in message and "vended" not in message


def test_unresponsive_catalog_times_out(job):
    run_finished = threading.Event()
    with serve_json(lambda path: run_finished.wait()) as server:
        message = write_rest_pipeline(job, server.endpoint).run_pipeline(expected_status=1)
        run_finished.set()
    assert "timed out" in message
