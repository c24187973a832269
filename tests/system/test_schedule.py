"""`graphcluster schedule`, on the real clock. Daylight saving time is tested in tests/product/calendar.rs."""

import signal
from datetime import UTC, datetime, timedelta

from jobs import wait_for_exit
from test_runs import DAILY_SINK, ENDLESS_STEPS


def run_scheduler_until(job, log_fragment, count=1, other_pipelines=()):
    """Sends SIGTERM after `count` log lines have contained `log_fragment`."""
    process = job.start_command("schedule", job.pipeline_path, *other_pipelines)
    lines = (line for line in process.stderr if log_fragment in line)
    for _ in range(count):
        next(lines)
    process.send_signal(signal.SIGTERM)
    return wait_for_exit(process)


def test_runs_do_not_overlap_and_continue_after_failure(job):
    slow_steps = {"t": "SELECT sum(sin(value)) AS n FROM range(30000000)"}
    job.write_pipeline(slow_steps, schedule={"cron": "* * * * * *"}, checks=[{"name": "c", "sql": "SELECT n FROM t"}])
    run_scheduler_until(job, "error: 1 check failed", 3)
    runs = job.read_history(
        "--sql", "SELECT started_at < lag(finished_at) OVER (ORDER BY run_id) AS overlaps FROM runs"
    )
    assert len(runs) >= 3 and not any(run["overlaps"] for run in runs)


def test_catch_up_runs_missed_dates_oldest_first(job):
    # Twelve hours from now, so that no cron time passes during the test.
    now = datetime.now(UTC)
    cron = f"0 {(now.hour + 12) % 24} * * *"
    latest_date = (now - timedelta(hours=12)).date() - timedelta(days=1)
    run_dates = [str(latest_date - timedelta(days=offset)) for offset in (6, 2, 1, 0)]
    job.write_pipeline({"t": "SELECT 1 AS n"}, schedule={"cron": cron, "catch_up": 3}, sinks=[DAILY_SINK])
    run_scheduler_until(job, "The next run is at")
    assert job.read_history() == []
    job.run_pipeline(date=run_dates[0])
    for _ in range(2):
        run_scheduler_until(job, "The next run is at")
        assert [run["run_date"] for run in job.read_history()] == run_dates


def test_interrupted_run_is_repeated(job):
    job.write_pipeline(ENDLESS_STEPS, schedule={"cron": "* * * * * *"})
    run_scheduler_until(job, "distinct edges")
    [interrupted_run] = job.read_history()
    assert interrupted_run["status"] == "interrupted"
    cron_time = datetime.fromisoformat(interrupted_run["scheduled_for"])
    job.write_pipeline(
        {"t": "SELECT 1 AS n"}, schedule={"cron": f"{cron_time.second} {cron_time.minute} {cron_time.hour} * * *"}
    )
    run_scheduler_until(job, "The next run is at")
    repeated_run = job.read_history()[1]
    assert (repeated_run["status"], repeated_run["scheduled_for"]) == ("succeeded", interrupted_run["scheduled_for"])


def test_long_pipeline_does_not_block_another(job):
    job.write_pipeline(ENDLESS_STEPS, name="long", schedule={"cron": "* * * * * *"})
    job.pipeline_path.rename(job.directory / "long.yaml")
    job.write_pipeline({"t": "SELECT 1 AS n"}, schedule={"cron": "* * * * * *"})
    run_scheduler_until(job, "Skipped", 3, [job.directory / "long.yaml"])
    assert job.read_statuses()[:3] == ["succeeded", "skipped", "skipped"]


def test_next_run_uses_current_time_zone_rules(job):
    """British Columbia has been on permanent daylight saving time since 2026."""
    job.write_pipeline({"t": "SELECT 1 AS n"}, schedule={"cron": "0 2 15 1 *", "timezone": "America/Vancouver"})
    process = job.start_command("schedule", job.pipeline_path)
    line = next(line for line in process.stderr if "The next run is at" in line)
    process.send_signal(signal.SIGTERM)
    wait_for_exit(process)
    assert "-01-15T02:00:00-07:00" in line


def test_rejects_pipeline_without_schedule(job):
    job.write_pipeline({"t": "SELECT 1"})
    assert "has no schedule" in job.run_command("schedule", job.pipeline_path, expected_status=2)
