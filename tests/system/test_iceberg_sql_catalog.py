"""The Iceberg SQL catalog on PostgreSQL and SQLite."""

import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest
from jobs import wait_for_exit
from servers import TIMEOUT_SECONDS, find_free_ports, wait_until
from sinks import CATALOGS, ICEBERG_TABLE, NEXT_RUN_DATE

POSTGRES_BINARY = os.environ.get("GRAPHCLUSTER_POSTGRES", "postgres")


class PostgresDatabase:
    def __init__(self, binary_directory, port, name="postgres"):
        self.binary_directory, self.port, self.name = binary_directory, port, name

    def format_uri(self, role="postgres"):
        return f"postgres://{role}@127.0.0.1:{self.port}/{self.name}"

    def execute_sql(self, sql):
        command = [self.binary_directory / "psql", "--no-psqlrc", "-Atc", sql, self.format_uri()]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()

    def is_ready(self):
        return subprocess.run([self.binary_directory / "pg_isready", "-qd", self.format_uri()]).returncode == 0


@pytest.fixture(scope="module")
def postgres_server():
    binary_directory = Path(shutil.which(POSTGRES_BINARY) or POSTGRES_BINARY).resolve(strict=True).parent
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's temporary directories.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)
        options = {"user": user, "cwd": directory, "stdout": subprocess.DEVNULL}
        initdb_flags = ["--no-sync", "--no-locale", "--auth=trust", "--username=postgres"]
        subprocess.run([binary_directory / "initdb", *initdb_flags, "data"], check=True, **options)
        [port] = find_free_ports(1)
        flags = ["-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        process = subprocess.Popen([binary_directory / "postgres", *flags], **options)
        try:
            server = PostgresDatabase(binary_directory, port)
            wait_until(server.is_ready, "PostgreSQL to start")
            yield server
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(TIMEOUT_SECONDS)


@pytest.fixture
def database(postgres_server):
    name = f"catalog_{uuid.uuid4().hex}"
    postgres_server.execute_sql(f"CREATE DATABASE {name}")
    return PostgresDatabase(postgres_server.binary_directory, postgres_server.port, name)


def build_catalogs(uri):
    return {"lake": {**CATALOGS["lake"], "uri": uri}}


def write_append_pipeline(job, uri, **spec):
    sinks = [{"from": "t", **ICEBERG_TABLE}]
    return job.write_pipeline({"t": "SELECT 1 AS n"}, catalogs=build_catalogs(uri), sinks=sinks, **spec)


def count_rows(job, uri):
    steps, sinks = {"t": "SELECT count(*) AS n FROM s"}, [{"from": "t", "path": "count.csv"}]
    job.write_pipeline(steps, name="reader", catalogs=build_catalogs(uri), sources={"s": ICEBERG_TABLE}, sinks=sinks)
    job.run_pipeline()
    return int((job.directory / "count.csv").read_text().split()[1])


def test_postgres_roles_without_create_privilege(job, database):
    write_append_pipeline(job, database.format_uri()).run_command("validate", job.pipeline_path)
    assert database.execute_sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
    job.run_pipeline()
    database.execute_sql(
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE ROLE reader LOGIN; CREATE ROLE writer LOGIN;"
        "ALTER ROLE reader SET default_transaction_read_only = on; GRANT SELECT ON iceberg_tables TO reader;"
        "GRANT SELECT, UPDATE ON iceberg_tables TO writer"
    )
    write_append_pipeline(job, database.format_uri("writer")).run_pipeline(date=NEXT_RUN_DATE)
    assert count_rows(job, database.format_uri("reader")) == 2
    write_append_pipeline(job, database.format_uri("reader"))
    message = job.run_command("validate", job.pipeline_path, expected_status=1)
    assert "the role reader lacks the UPDATE privilege on iceberg_tables" in message


def test_concurrent_runs_create_postgres_catalog(job, database):
    write_append_pipeline(job, database.format_uri())
    runs = [job.start_command("run", job.pipeline_path, "--date", f"2027-01-0{day}") for day in (1, 2, 3)]
    for run in runs:
        wait_for_exit(run)
    assert count_rows(job, database.format_uri()) == 3


def test_validation_does_not_write_to_sqlite(job):
    path = job.directory / "catalog.db"
    write_append_pipeline(job, "sqlite:catalog.db").run_command("validate", job.pipeline_path)
    assert not path.exists()
    path.touch()
    job.run_command("validate", job.pipeline_path)
    assert path.stat().st_size == 0


def test_creates_table_in_catalog_of_schema_version_0(job):
    with contextlib.closing(sqlite3.connect(job.directory / "catalog.db")) as connection:
        columns = "catalog_name, table_namespace, table_name, metadata_location, previous_metadata_location"
        connection.execute(f"CREATE TABLE iceberg_tables ({columns.replace(',', ' TEXT,')} TEXT)")
    write_append_pipeline(job, "sqlite:catalog.db").run_pipeline()
    assert count_rows(job, "sqlite:catalog.db") == 1
