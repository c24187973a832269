"""`COPY` to files, directories and Delta tables."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import get_sorted_rows, open_delta, read_delta, read_directory

FAILING_QUERY = "SET datafusion.execution.batch_size = 10; COPY (SELECT 1 / (900 - value) AS id FROM range(999))"


def run_failing_sql(job, query):
    return job.run_command("sql", query, expected_status=1)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("is_remote", [False, True])
def test_repeat_replaces_earlier_result(job, request, is_remote):
    s3 = request.getfixturevalue("s3") if is_remote else None
    target = request.getfixturevalue("s3_directory").rstrip("/") if is_remote else job.directory / "out"
    for row_count in (4, 4, 2):
        query = f"SELECT value AS id, value % 3 AS p FROM range({row_count})"
        assert job.run_sql(f"COPY ({query}) TO '{target}/' STORED AS PARQUET PARTITIONED BY (p)") == [
            {"count": row_count}
        ]
        assert get_sorted_rows(read_directory(target, s3), "id", "p") == [(n, n % 3) for n in range(row_count)]


def test_failure_publishes_nothing(job):
    target, temporary_directory = job.directory / "out", job.directory / "temporary"
    temporary_directory.mkdir()
    job.env["TMPDIR"] = str(temporary_directory)
    assert "Divide by zero" in run_failing_sql(job, f"{FAILING_QUERY} TO '{target}/' STORED AS CSV")
    assert not target.exists()
    job.run_sql(f"COPY (SELECT 1 AS id) TO '{target}/' STORED AS CSV")
    expected_files = read_files(target)
    run_failing_sql(job, f"{FAILING_QUERY} TO '{target}/' STORED AS CSV")
    assert read_files(target) == expected_files
    assert not list(temporary_directory.iterdir())


def test_failure_keeps_remote_file(job, s3_directory):
    target = f"{s3_directory.rstrip('/')}/rows.csv"
    job.run_sql(f"COPY (SELECT 7 AS id) TO '{target}'")
    run_failing_sql(job, f"{FAILING_QUERY} TO '{target}'")
    assert job.run_sql(f"SELECT * FROM '{target}'") == [{"id": 7}]


def test_keeps_files_of_other_writers(job):
    target = job.directory / "out"
    target.mkdir()
    (target / "notes.md").write_text("notes")
    statement = f"COPY (SELECT 1 AS id) TO '{target}/' STORED AS PARQUET"
    job.run_sql(f"{statement}; {statement}")
    assert (target / "notes.md").read_text() == "notes"
    pq.write_table(pa.table({"id": [2]}), target / "other.parquet")
    expected_files = read_files(target)
    assert "other.parquet" in run_failing_sql(job, statement)
    assert read_files(target) == expected_files


def test_keeps_options_and_partition_values(job):
    rows = "SELECT * FROM (VALUES (1, 'a/b c%'), (2, NULL), (3, 'x')) AS t(id, p)"
    options = "OPTIONS ('format.compression' 'gzip')"
    job.run_sql(f"COPY ({rows}) TO 'out/' STORED AS CSV PARTITIONED BY (p) {options}")
    assert len(list((job.working_directory / "out").rglob("*.csv.gz"))) == 3
    assert job.run_sql("SELECT * FROM 'out/' ORDER BY id") == job.run_sql(rows)


def test_null_partition_differs_from_zero_and_empty_text(job):
    rows = "SELECT * FROM (VALUES (1, 0, ''), (2, NULL, NULL), (3, 0, NULL), (4, NULL, 'x')) AS t(id, n, s)"
    job.run_sql(f"COPY ({rows}) TO 'out/' STORED AS PARQUET PARTITIONED BY (n, s)")
    assert job.run_sql("SELECT * FROM 'out/' ORDER BY id") == job.run_sql(rows)


def test_explain_analyze_does_not_write(job):
    assert "EXPLAIN ANALYZE" in run_failing_sql(job, "EXPLAIN ANALYZE COPY (SELECT 1) TO 'out/' STORED AS CSV")
    assert not list(job.working_directory.iterdir())


def test_writes_delta_table(job):
    target = job.directory / "table"
    for row_count in (4, 2):
        query = f"SELECT value AS id, value % 2 AS p FROM range({row_count})"
        assert job.run_sql(f"COPY ({query}) TO '{target}' STORED AS DELTA PARTITIONED BY (p)") == [{"count": row_count}]
        assert get_sorted_rows(read_delta(target), "id", "p") == [(n, n % 2) for n in range(row_count)]
    assert open_delta(target).metadata().partition_columns == ["p"]

    run_failing_sql(job, f"{FAILING_QUERY} TO '{target}' STORED AS DELTA")
    assert "Delta table" in run_failing_sql(job, f"COPY (SELECT 1 AS id) TO '{target}/' STORED AS PARQUET")
    statement = f"COPY (SELECT 'a' AS name) TO '{target}' STORED AS DELTA"
    assert "no option 'mode'" in run_failing_sql(job, f"{statement} OPTIONS (mode 'append')")
    assert open_delta(target).version() == 1
    job.run_sql(f"{statement} OPTIONS (overwrite_schema true)")
    assert read_delta(target).to_pylist() == [{"name": "a"}]
