"""Pipelines that write one sink or read one source, in any table format."""

from jobs import read_delta, read_directory
from pyiceberg.catalog.sql import SqlCatalog

NEXT_RUN_DATE = "2027-01-02"
ICEBERG_TABLE = {"catalog": "lake", "table": "a.t"}
# Two rows, with ids `first` and `first + 1`.
DEFAULT_STEPS = {"t": "SELECT value AS id, $v AS v, $run_date AS day FROM range($first, $first + 2)"}
DEFAULT_PARAMS = {"v": 0, "first": 0}
CATALOGS = {"lake": {"type": "sql", "uri": "sqlite:catalog.db", "warehouse": "warehouse"}}


def open_iceberg_catalog(job):
    """Opens the catalog of `CATALOGS` with PyIceberg."""
    uri = f"sqlite:///{job.directory}/catalog.db"
    return SqlCatalog("lake", uri=uri, warehouse=f"file://{job.directory}/warehouse")


def write_sink_pipeline(job, kind, steps=DEFAULT_STEPS, sources=None, **sink_options):
    """Writes a pipeline that publishes step `t` to a sink of format `kind`. Returns a function that reads the sink.

    An empty value in `sources` is replaced by an optional source that reads the sink's own table."""
    output_directory = job.directory / "out"
    location, read_sink = {
        "delta": ({"path": "out", "format": "delta"}, lambda: read_delta(output_directory)),
        "iceberg": (ICEBERG_TABLE, lambda: open_iceberg_catalog(job).load_table("a.t").scan().to_arrow()),
        "parquet": ({"path": "out/"}, lambda: read_directory(output_directory)),
        "csv": ({"path": "out/", "format": "csv"}, lambda: read_directory(output_directory, format="csv")),
        "jsonl": ({"path": "out/", "format": "jsonl"}, lambda: read_directory(output_directory, format="json")),
    }[kind]
    sources = {
        name: source or {**location, "optional": True, "schema": {"id": "bigint"}}
        for name, source in (sources or {}).items()
    }
    sinks = [{"from": "t", **location, **sink_options}]
    job.write_pipeline(steps, params=DEFAULT_PARAMS, catalogs=CATALOGS, sources=sources, sinks=sinks)
    return read_sink


def summarize_source(job, source, where="true", expected_status=0):
    """Runs a pipeline that reads `source`, and returns "<sum of column n>,<row count>" for the rows matching `where`.

    If `expected_status` is not 0, returns the command's output instead."""
    job.write_pipeline(
        {"t": f"SELECT sum(n) AS n, count(*) AS rows FROM s WHERE {where}"},
        catalogs=CATALOGS,
        schedule={"cron": "0 2 * * *", "timezone": "Europe/Berlin"},
        sources={"s": source},
        sinks=[{"from": "t", "path": "o.csv"}],
    )
    output = job.run_pipeline(expected_status=expected_status)
    return output if expected_status else (job.directory / "o.csv").read_text().split()[1]
