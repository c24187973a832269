"""Runs the graphcluster binary on a pipeline in a temporary directory, and reads the tables that it writes."""

import datetime
import json
import os
import subprocess

import pyarrow as pa
import pyarrow.dataset
import yaml
from deltalake import DeltaTable
from servers import TIMEOUT_SECONDS

RUN_DATE = "2027-01-01"


class Job:
    """A pipeline file in `directory`, and the environment variables to run it with."""

    def __init__(self, binary, directory):
        self.binary = binary
        self.directory = directory
        self.env = {}
        self.pipeline_path = directory / "job.yaml"
        # Differs from `directory`, to check that relative paths are resolved against the pipeline file.
        self.working_directory = directory / "cwd"

    def write_pipeline(self, steps=(), **spec):
        """`steps` maps step names to SQL. `spec` holds the other top-level keys of the pipeline file."""
        steps = [{"name": name, "sql": sql} for name, sql in dict(steps).items()]
        pipeline = {"version": 1, "name": "job", "steps": steps, **spec}
        self.pipeline_path.write_text(yaml.safe_dump(pipeline, sort_keys=False))
        return self

    def start_command(self, *arguments, env=None):
        self.working_directory.mkdir(exist_ok=True)
        return subprocess.Popen(
            [self.binary, *map(str, arguments)],
            cwd=self.working_directory,
            env={**os.environ, **self.env, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run_command(self, *arguments, expected_status=0):
        """Returns stdout followed by stderr."""
        return "".join(wait_for_exit(self.start_command(*arguments), expected_status))

    def run_pipeline(self, *arguments, date=RUN_DATE, expected_status=0):
        return self.run_command("run", self.pipeline_path, "--date", date, *arguments, expected_status=expected_status)

    def run_sql(self, query, *arguments):
        stdout, _ = wait_for_exit(self.start_command("sql", "--format", "json", *arguments, query))
        return parse_json_lines(stdout)

    def read_history(self, *arguments):
        stdout, _ = wait_for_exit(self.start_command("history", self.pipeline_path, "--format", "json", *arguments))
        return parse_json_lines(stdout)

    def read_statuses(self):
        return [run["status"] for run in self.read_history()]


def wait_for_exit(process, expected_status=0):
    """Asserts that `process` exits with `expected_status` and without a panic. Returns (stdout, stderr)."""
    try:
        stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    finally:
        process.kill()
    assert process.returncode == expected_status, f"{process.args}\n{stdout}{stderr}"
    assert "panicked" not in stderr, stderr
    return stdout, stderr


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def get_sorted_rows(table, *column_names):
    """Returns the named columns as sorted tuples, with dates and timestamps converted to strings."""
    columns = [
        [str(value) if isinstance(value, datetime.date) else value for value in table[name].to_pylist()]
        for name in column_names
    ]
    return sorted(zip(*columns, strict=True), key=repr)


def build_delta_options(s3):
    return {**s3.env, "AWS_ALLOW_HTTP": "true"}


def open_delta(path, s3=None):
    return DeltaTable(str(path), storage_options=s3 and build_delta_options(s3))


def read_delta(path, s3=None):
    return pa.table(open_delta(path, s3).to_pyarrow_table())


def read_directory(path, s3=None, format="parquet"):
    """Reads a directory of files, with Hive partitioning."""
    path = str(path).removeprefix("s3://")
    return pyarrow.dataset.dataset(path, filesystem=s3 and s3.filesystem, format=format, partitioning="hive").to_table()
