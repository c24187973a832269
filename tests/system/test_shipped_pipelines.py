"""Every pipeline in pipelines/ and in the docs runs."""

import csv
import re
import shutil
from datetime import UTC, datetime, timedelta
from itertools import combinations
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from jobs import build_delta_options, get_sorted_rows, read_delta, read_directory

REPOSITORY_ROOT = Path(__file__).parents[2]


@pytest.fixture
def select_pipeline(job):
    """Copies pipelines/ to the job's directory. The returned function points `job` at one of its files."""
    shutil.copytree(
        REPOSITORY_ROOT / "pipelines", job.directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out", ".*")
    )

    def select_file(name):
        job.pipeline_path = job.directory / f"{name}.yaml"
        return job

    return select_file


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_each_pipeline_has_test():
    for file in (REPOSITORY_ROOT / "pipelines").glob("*.yaml"):
        assert f'select_pipeline("{file.stem}")' in Path(__file__).read_text()


def test_demo(job, select_pipeline):
    select_pipeline("demo").run_pipeline()
    assert [450 < int(row["customers"]) < 550 for row in read_csv(job.directory / "out/summary.csv")] == [True] * 4


def test_compare(job, select_pipeline):
    select_pipeline("compare").run_pipeline()
    k_by_method = {row["method"]: int(row["k"]) for row in read_csv(job.directory / "out/comparison.csv")}
    assert len(k_by_method) == 5 and (k_by_method["dsagc_cluster"], k_by_method["graph_cluster, twice the k"]) == (4, 8)


def test_weekly_fit_and_daily_predict(job, select_pipeline):
    select_pipeline("weekly_fit").run_pipeline()
    assert "skipped" in job.run_pipeline()
    select_pipeline("daily_predict").run_pipeline()
    assert "skipped" in job.run_pipeline()
    fitted = set(get_sorted_rows(pq.read_table(job.directory / "out/fit.parquet"), "node_id", "cluster_id"))
    assert (
        len(fitted & set(get_sorted_rows(read_directory(job.directory / "out/daily"), "node_id", "cluster_id"))) > 1940
    )
    select_pipeline("weekly_fit").run_pipeline("--param", "k=3")
    assert "succeeded" in select_pipeline("daily_predict").run_pipeline(), "the model has changed"
    assert len(set(get_sorted_rows(read_directory(job.directory / "out/daily"), "cluster_id"))) == 3


def write_input_tables(s3_directory, s3):
    """Writes payments for the next three dates, and returns them. Commits in an object store cannot be backdated."""
    run_dates = [(datetime.now(UTC) + timedelta(days=offset)).date() for offset in (1, 2, 3)]
    payments = pq.read_table(REPOSITORY_ROOT / "pipelines/data/payments.parquet").rename_columns(
        ["payer", "payee", "amount"]
    )
    for day, (start, length) in zip(run_dates, [(0, 11000), (11000, 500), (11500, 500)], strict=True):
        path = f"{s3_directory.removeprefix('s3://')}/payments/day={day}/0.parquet"
        pq.write_table(payments.slice(start, length), path, filesystem=s3.filesystem)
    customers = pq.read_table(REPOSITORY_ROOT / "pipelines/data/customers.parquet")
    write_deltalake(f"{s3_directory}/customers", customers, storage_options=build_delta_options(s3))
    return [str(day) for day in run_dates]


def test_nightly_keeps_cluster_ids_and_rejects_churn(job, select_pipeline, s3_directory, s3):
    run_dates, arguments = write_input_tables(s3_directory, s3), ["--param", f"lake={s3_directory}", "--param", "k=4"]
    select_pipeline("nightly").run_command(
        "backfill", job.pipeline_path, "--from", run_dates[0], "--to", run_dates[2], *arguments
    )
    table = read_delta(f"{s3_directory}/segments", s3)
    first, last = (table.filter(pc.field("day").cast(pa.string()) == day) for day in (run_dates[0], run_dates[2]))
    assert table.num_rows == 6000
    assert (
        len(set(get_sorted_rows(first, "node_id", "cluster_id")) & set(get_sorted_rows(last, "node_id", "cluster_id")))
        > 1900
    )
    assert "skipped" in job.run_pipeline(*arguments, date=run_dates[2])
    assert "churn_within_limit" in job.run_pipeline(*arguments, "--param", "k=12", date=run_dates[2], expected_status=3)
    assert read_delta(f"{s3_directory}/segments", s3).equals(table)
    assert [run["status"] for run in job.read_history(*arguments)] == [*["succeeded"] * 3, "skipped", "check_failed"]


@pytest.mark.parametrize("published_days", [[4], [0, 4]], ids=["before the first day", "gap"])
def test_nightly_backfill_keeps_cluster_ids_of_published_days(job, select_pipeline, published_days):
    """Three cliques whose sizes change their order on the last day, so that independent fits swap their ids."""
    lake, first_date = job.directory / "lake", datetime.now(UTC).date() + timedelta(days=1)
    run_dates = [str(first_date + timedelta(days=offset)) for offset in range(5)]
    customers_by_date = {}
    for run_date, clique_sizes in zip(run_dates, [(24, 22, 20)] * 4 + [(20, 22, 24)], strict=True):
        cliques = [[f"{clique}-{index}" for index in range(size)] for clique, size in enumerate(clique_sizes)]
        payments = [{"payer": a, "payee": b} for members in cliques for a, b in combinations(members, 2)]
        (lake / f"payments/day={run_date}").mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(payments), lake / f"payments/day={run_date}/0.parquet")
        customers_by_date[run_date] = [
            {"id": member, "x": 10.0 * clique + index / 100, "y": 10.0 * (clique % 2) - index / 100}
            for clique, members in enumerate(cliques)
            for index, member in enumerate(members)
        ]
    arguments = ["--param", f"lake={lake}", "--param", "k=3", "--param", "days=1"]
    select_pipeline("nightly")
    for run_date in (run_dates[day] for day in reversed(published_days)):
        write_deltalake(lake / "customers", pa.Table.from_pylist(customers_by_date[run_date]), mode="overwrite")
        job.run_pipeline(*arguments, date=run_date)
    write_deltalake(lake / "customers", pa.Table.from_pylist(customers_by_date[run_dates[1]]), mode="overwrite")
    job.run_command("backfill", job.pipeline_path, "--from", run_dates[1], "--to", run_dates[3], *arguments)
    rows = get_sorted_rows(read_delta(lake / "segments"), "day", "node_id", "cluster_id")
    assert len({day for day, _, _ in rows}) == len(published_days) + 3
    assert {(node_id[0], cluster_id) for _, node_id, cluster_id in rows} == {("0", 2), ("1", 1), ("2", 0)}


def test_documented_pipelines(job, s3_directory, s3):
    run_dates = write_input_tables(s3_directory, s3)
    pages = "".join(page.read_text() for page in sorted((REPOSITORY_ROOT / "docs").glob("*.md"), reverse=True))
    blocks = re.findall(r"```yaml\n(version: 1\n.*?)```", pages, re.S)
    assert len(blocks) >= 2
    job.env.update(LAKE_ENDPOINT=s3.endpoint, LAKE_KEY=s3.env["AWS_ACCESS_KEY_ID"])
    job.env.update(LAKE_SECRET=s3.env["AWS_SECRET_ACCESS_KEY"])
    for block in blocks:
        job.pipeline_path.write_text(block.replace("s3://lake", s3_directory))
        output = job.run_command("backfill", job.pipeline_path, "--from", run_dates[0], "--to", run_dates[1])
        assert output.count(": succeeded") == 2 and "skipped" in job.run_pipeline(date=run_dates[1])
