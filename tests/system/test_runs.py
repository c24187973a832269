"""Steps, checks, skipping, backfill and the run history."""

import json
import os
import shutil
import signal
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from jobs import RUN_DATE, get_sorted_rows, parse_json_lines, read_directory, wait_for_exit

NODES_SQL = "SELECT value AS id, 4 * (value % 3) + sin(value) AS x, cos(7 * value) AS y FROM range(120)"
EDGES_SQL = "SELECT value AS src, (value + 3) % 120 AS dst FROM range(120)"
GRAPH_STEPS = {"nodes": NODES_SQL, "edges": EDGES_SQL}
ENDLESS_STEPS = {**GRAPH_STEPS, "fit": "SELECT * FROM r2fgc_cluster('edges', 'nodes', 3, epochs => 100000)"}
DAILY_SINK = {"from": "t", "path": "out/", "mode": "replace_partition", "partition": {"day": "${run_date}"}}


def test_step_with_several_consumers_executes_once(job):
    steps = {
        **GRAPH_STEPS,
        "draws": "SELECT random() AS r FROM range(3)",
        "fit": "SELECT * FROM graph_cluster('edges', 'nodes', 3)",
        "both": "SELECT count(*) AS n FROM draws a JOIN draws b USING (r)",
    }
    checks = [{"name": "same", "sql": "SELECT * FROM both WHERE n <> 3 OR (SELECT count(*) FROM fit) <> 120"}]
    sinks = [{"from": "fit", "path": "a.parquet"}, {"from": "fit", "path": "b.parquet"}]
    assert job.write_pipeline(steps, checks=checks, sinks=sinks).run_pipeline().count("distinct edges") == 1
    assert pq.read_table(job.directory / "a.parquet") == pq.read_table(job.directory / "b.parquet")


def test_volatile_step_executes_once_under_recursive_query(job):
    recursion = "SELECT 0 AS n, 0.0 AS r UNION ALL SELECT n + 1, draw.r FROM counter, draw WHERE n < 3"
    steps = {
        "draw": "SELECT random() AS r",
        "t": f"WITH RECURSIVE counter AS ({recursion}) SELECT count(DISTINCT r) AS draws FROM counter WHERE n > 0",
    }
    job.write_pipeline(steps, sinks=[{"from": "t", "path": "out.csv"}]).run_pipeline()
    assert (job.directory / "out.csv").read_text() == "draws\n1\n"


@pytest.mark.parametrize(("step", "value"), [("conflicts", "x"), ("t", "connection refused")])
def test_step_name_or_value_does_not_make_error_transient(job, step, value):
    (job.directory / "in.csv").write_text(f"n\n{value}\n")
    job.write_pipeline(
        {step: "SELECT CAST(n AS INT) FROM s"}, sources={"s": {"path": "in.csv"}}, retries=1, retry_delay="1ms"
    )
    assert "Cannot cast" in job.run_pipeline(expected_status=1)
    assert [run["attempts"] for run in job.read_history()] == [1]


def test_parameters_bind_as_typed_literals(job):
    sql_like_text = "x'; DROP TABLE t; -- \\' ${env:HOME} $n"
    params = {"text": "a", "n": 1, "x": 0.5, "on": False, "start": "2026-01-01", "days": {"type": "int"}}
    sql = """SELECT $text AS text, 2 * $n AS n, $x AS x, NOT $on AS off, $start + INTERVAL $days DAY AS later,
                    $run_date AS day, '$n' AS quoted FROM range(5) ORDER BY $days LIMIT $days"""
    job.write_pipeline({"t": sql}, params=params, sinks=[{"from": "t", "path": "out/", "partition_by": "text"}])
    job.run_pipeline("--param", f"text={sql_like_text}", "--param", "n=-4", "--param", "days=2", "--param", "x=3")
    expected = {
        "text": sql_like_text,
        "n": -8,
        "x": 3.0,
        "off": True,
        "later": "2026-01-03",
        "day": RUN_DATE,
        "quoted": "$n",
    }
    assert job.run_sql(f"SELECT * FROM '{job.directory}/out'") == [expected] * 2
    assert get_sorted_rows(read_directory(job.directory / "out"), "text") == [(sql_like_text,)] * 2


def test_default_run_date_is_last_complete_day_in_time_zone(job):
    for time_zone, offset_hours in (("Etc/GMT-14", 14), ("Etc/GMT+12", -12)):
        job.write_pipeline({"t": "SELECT 1 AS n"}, schedule={"cron": "0 2 * * *", "timezone": time_zone})
        before = datetime.now(UTC)
        output = job.run_command("run", job.pipeline_path)
        run_dates = [(time + timedelta(hours=offset_hours - 24)).date() for time in (before, datetime.now(UTC))]
        assert any(f"job {run_date}: succeeded" in output for run_date in run_dates)


def test_failed_check_publishes_no_sink_or_model(job):
    steps = {
        **GRAPH_STEPS,
        "fit": "SELECT * FROM graph_cluster('edges', 'nodes', 3, save_model => 'models/' || $run_date)",
        "predicted": "SELECT * FROM cluster_predict('models/' || $run_date, 'edges', 'nodes')",
    }
    checks = [
        {"name": "strict", "sql": "SELECT node_id FROM predicted WHERE node_id < $violations"},
        {"name": "advisory", "sql": "SELECT 1", "on_failure": "warn"},
    ]
    job.write_pipeline(
        steps, params={"violations": 7}, checks=checks, sinks=[{"from": "fit", "path": "out.csv"}], retries=2
    )
    assert "strict returned 7 rows" in job.run_pipeline(expected_status=3)
    assert not (job.directory / "models").exists() and not (job.directory / "out.csv").exists()
    assert "Warning: check advisory" in job.run_pipeline("--param", "violations=0")
    assert (job.directory / "models" / RUN_DATE).exists() and (job.directory / "out.csv").exists()
    failed_run, passed_run = job.read_history()
    assert (failed_run["status"], failed_run["attempts"], passed_run["status"]) == ("check_failed", 1, "succeeded")
    assert failed_run["checks"][0] == {"name": "strict", "passed": False, "rows": 7}


def test_missing_and_empty_sources_fail_unless_optional(job):
    source, steps = {"path": "in.csv"}, {"t": "SELECT count(*) AS n, max(day) AS day FROM s"}
    job.write_pipeline(steps, sources={"s": source}, sinks=[{"from": "t", "path": "out.jsonl"}])
    assert "No such file" in job.run_pipeline(expected_status=1)
    (job.directory / "in.csv").write_text("id,day\n")
    assert "the source is empty" in job.run_pipeline(expected_status=1)
    source.update(optional=True, schema={"id": "string", "day": "date"})
    job.write_pipeline(steps, sources={"s": source}, sinks=[{"from": "t", "path": "out.jsonl"}])
    for _ in range(2):
        job.run_pipeline()
        assert parse_json_lines((job.directory / "out.jsonl").read_text()) == [{"n": 0, "day": None}]
        (job.directory / "in.csv").unlink(missing_ok=True)


def test_empty_result_blocks_all_sinks_unless_allowed(job):
    steps = {"one": "SELECT 1 AS n", "none": "SELECT 1 AS n WHERE false"}
    sinks = [{"from": "one", "path": "one.csv"}, {"from": "none", "path": "none.csv"}]
    assert "allow_empty" in job.write_pipeline(steps, sinks=sinks).run_pipeline(expected_status=1)
    assert not list(job.directory.glob("*.csv"))
    sinks[1]["allow_empty"] = True
    job.write_pipeline(steps, sinks=sinks).run_pipeline()
    assert (job.directory / "none.csv").read_text() == "n\n"


def test_run_is_skipped_only_if_nothing_changed(job):
    def is_executed(*arguments, **options):
        return ": succeeded" in job.run_pipeline(*arguments, **options)

    for name in ("in.csv", "named.csv"):
        (job.directory / name).write_text("n\n1\n")
    steps = {"t": "SELECT $k * s.n * f.n AS n FROM s, 'named.csv' f"}
    job.write_pipeline(
        steps, params={"k": 1}, sources={"s": {"path": "in.csv"}}, sinks=[{"from": "t", "path": "out.csv"}]
    )
    assert is_executed() and not is_executed() and is_executed("--force") and not is_executed()
    job.pipeline_path.write_text("# Comments do not affect the hash.\n" + job.pipeline_path.read_text())
    assert not is_executed()
    for name in ("in.csv", "named.csv"):
        (job.directory / name).write_text("n\n2\n")
        assert is_executed() and not is_executed()
    assert is_executed("--param", "k=2") and is_executed(), "k = 2 overwrote the sink"
    assert is_executed(date="2026-12-31") and is_executed(), "an earlier run date overwrote the sink"
    assert not is_executed(date="2026-12-31")
    (job.directory / "out.csv").unlink()
    assert is_executed()
    job.pipeline_path.write_text(job.pipeline_path.read_text().replace("$k *", "$k +"))
    assert is_executed() and (job.directory / "out.csv").read_text() == "n\n5\n"


def test_backfill_runs_oldest_first_and_stops_at_failure(job):
    checks = [{"name": "c", "sql": "SELECT 1 WHERE $run_date = $failing_date"}]
    job.write_pipeline({"t": "SELECT 1 AS n"}, params={"failing_date": "2027-01-01"}, checks=checks, sinks=[DAILY_SINK])
    job.run_command("backfill", job.pipeline_path, "--from", "2026-12-30", "--to", "2027-01-02", expected_status=3)
    assert [run["run_date"] for run in job.read_history()] == ["2026-12-30", "2026-12-31", "2027-01-01"]
    assert get_sorted_rows(read_directory(job.directory / "out"), "day") == [("2026-12-30",), ("2026-12-31",)]
    assert "is after" in job.run_command(
        "backfill", job.pipeline_path, "--from", "2027-01-02", "--to", RUN_DATE, expected_status=2
    )


@pytest.mark.parametrize(
    ("sink", "expected_status"),
    [
        ({"path": "out.csv"}, 2),
        ({"path": "out-${run_date}.csv"}, 0),
        ({"path": "out", "format": "delta", "mode": "replace_partition", "partition": {"n": 1}}, 2),
        ({"path": "out", "format": "delta", "mode": "merge", "key": ["n"]}, 2),
        ({"path": "out", "format": "delta", "mode": "merge", "key": ["n", "day"]}, 0),
        ({"path": "out", "mode": "append"}, 0),
    ],
)
def test_backfill_rejects_sink_that_overwrites_other_dates(job, sink, expected_status):
    job.write_pipeline({"t": "SELECT 1 AS n, $run_date AS day"}, sinks=[{"from": "t", **sink}])
    job.run_command(
        "backfill", job.pipeline_path, "--from", "2026-12-31", "--to", RUN_DATE, expected_status=expected_status
    )
    assert bool(list(job.directory.glob("out*"))) == (expected_status == 0)


def test_backfill_rejects_merge_key_with_unrelated_date(job):
    sink = {"from": "t", "path": "out", "format": "delta", "mode": "merge", "key": ["born"]}
    job.write_pipeline({"t": "SELECT CAST(CAST(value AS INT) AS DATE) AS born, 1 AS n FROM range(2)"}, sinks=[sink])
    assert "later run date" in job.run_command(
        "backfill", job.pipeline_path, "--from", RUN_DATE, "--to", RUN_DATE, expected_status=1
    )


def test_backfill_rejects_overwriting_later_model(job):
    job.write_pipeline(
        {**GRAPH_STEPS, "t": "SELECT * FROM graph_cluster('edges', 'nodes', 3, save_model => 'm')"}, sinks=[DAILY_SINK]
    ).run_pipeline()
    assert "later run date" in job.run_command(
        "backfill", job.pipeline_path, "--from", "2026-12-01", "--to", "2026-12-01", expected_status=2
    )


def test_timeout_stops_training(job):
    assert "timeout of 1s" in job.write_pipeline(ENDLESS_STEPS, timeout="1s", retries=3).run_pipeline(expected_status=1)
    assert job.read_statuses() == ["failed"]


def test_history_records_sigterm_and_sigkill(job):
    job.write_pipeline(ENDLESS_STEPS)
    for signal_number, expected_status in ((signal.SIGKILL, -9), (signal.SIGTERM, 143)):
        process = job.start_command("run", job.pipeline_path, "--date", RUN_DATE)
        assert any("distinct edges" in line for line in process.stderr)
        process.send_signal(signal_number)
        wait_for_exit(process, expected_status)
    assert job.read_statuses() == ["killed", "interrupted"]


def test_history_is_queryable_with_sql(job):
    (job.directory / "in.csv").write_text("n\n1\n2\n")
    job.write_pipeline({"t": "SELECT * FROM s"}, sources={"s": {"path": "in.csv"}}, sinks=[DAILY_SINK])
    assert job.read_history() == []
    job.run_pipeline()
    job.run_pipeline()
    query = """SELECT status, finished_at >= started_at AS timed, length(pipeline_hash) AS hash,
                      inputs[1]['version'] IS NOT NULL AS versioned, sinks[1]['rows'] AS rows FROM runs"""
    shared_columns = {"timed": True, "hash": 32, "versioned": True}
    expected = [
        {"status": "succeeded", **shared_columns, "rows": 2},
        {"status": "skipped", **shared_columns, "rows": None},
    ]
    assert job.read_history("--sql", query) == expected
    assert "succeeded" in job.run_command("history", job.pipeline_path)
    history_directory = job.directory / ".graphcluster/history/job"
    assert job.run_sql(f"SELECT count(*) AS n FROM '{history_directory}' WHERE run_date = '{RUN_DATE}'") == [{"n": 2}]


def test_history_format_1_is_compatible(job):
    """The fixture pins the record's fields, `pipeline_hash`, `params_hash` and the idempotency key of an append."""
    shutil.copytree(Path(__file__).parents[1] / "history-v1", job.directory, dirs_exist_ok=True)
    [stored] = job.read_history()
    assert (stored["status"], stored["checks"][0]["passed"], stored["sinks"][0]["rows"]) == ("succeeded", True, 1)
    [stored_path] = job.directory.glob("history/job/*/*.json")
    stored_json = json.loads(stored_path.read_text())
    shutil.rmtree(job.directory / "history")
    job.run_pipeline()
    [new_path] = job.directory.glob("history/job/*/*.json")
    new_json = json.loads(new_path.read_text())
    assert new_json.keys() == stored_json.keys()
    for field in ("format", "pipeline_hash", "params_hash", "params", "checks"):
        assert new_json[field] == stored_json[field], field
    assert len(os.listdir(job.directory / "out")) == 1


def test_json_log_format(job):
    checks = [{"name": "c", "sql": "SELECT 1 WHERE $fail"}]
    job.write_pipeline(
        {**GRAPH_STEPS, "t": "SELECT * FROM graph_cluster('edges', 'nodes', 3)"}, params={"fail": False}, checks=checks
    )
    stdout, stderr = wait_for_exit(job.start_command("run", job.pipeline_path, "--log-format", "json"))
    assert parse_json_lines(stdout)[0]["status"] == "succeeded"
    assert any("distinct edges" in event["message"] for event in parse_json_lines(stderr))
    _, stderr = wait_for_exit(
        job.start_command("run", job.pipeline_path, "--log-format", "json", "--param", "fail=true"), 3
    )
    assert [event["level"] for event in parse_json_lines(stderr)][-2:] == ["warning", "error"]


def test_history_records_warnings(job):
    checks = [{"name": "advisory", "sql": "SELECT 'private row' WHERE $warn", "on_failure": "warn"}]
    job.write_pipeline(params={"warn": False}, checks=checks).run_pipeline()
    job.run_pipeline("--param", "warn=true")
    assert [run["warnings"] for run in job.read_history()] == [[], ["check advisory returned 1 row"]]


def test_history_records_sampled_fit(job):
    steps = {
        "nodes": "SELECT value AS id, array_repeat((4 * (value % 3) + sin(value))::FLOAT, 300) AS x FROM range(70000)",
        "edges": "SELECT value AS src, (value + 3) % 70000 AS dst FROM range(70000)",
        "t": "SELECT count(*) AS n FROM r2fgc_cluster('edges', 'nodes', 3, epochs => 1, pretrain_epochs => 1)",
    }
    job.write_pipeline(steps).run_pipeline("--memory-limit", "90M", "--threads", 1)
    assert any("on a sample" in warning for warning in job.read_history()[0]["warnings"])


@pytest.mark.parametrize("thread_count", [1, 2])
@pytest.mark.parametrize("section", ["steps", "checks"])
def test_timeout_stops_join_that_never_yields(job, section, thread_count):
    sql = "SELECT count(*) AS n FROM range(3000000) a, range(3000000) b WHERE a.value * b.value % 7 = 9"
    spec = {"steps": {"t": sql}} if section == "steps" else {"checks": [{"name": "c", "sql": sql}]}
    output = job.write_pipeline(timeout="1s", **spec).run_pipeline("--threads", thread_count, expected_status=1)
    assert "timeout of 1s" in output and job.read_statuses() == ["failed"]


@pytest.mark.parametrize(("full_stream", "expected_status"), [("stderr", 0), ("stdout", 1)])
@pytest.mark.parametrize("log_format", ["text", "json"])
def test_full_output_stream_does_not_stop_publishing(job, full_stream, expected_status, log_format):
    job.write_pipeline({"t": "SELECT 1 AS n"}, sinks=[{"from": "t", "path": "out.csv"}])
    with open("/dev/full", "w") as full_device:
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, full_stream: full_device}
        process = subprocess.run([job.binary, "run", job.pipeline_path, "--log-format", log_format], **streams)
    assert process.returncode == expected_status
    assert (job.directory / "out.csv").read_text() == "n\n1\n" and job.read_statuses() == ["succeeded"]
