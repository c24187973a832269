"""Fixtures for the Python package, as built in place by `make python`. The Makefile adds it and torch to the path."""

import subprocess
import sys
import warnings
from pathlib import Path

import pyarrow.parquet
import pytest

EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "examples"


@pytest.fixture(autouse=True)
def ignore_notices():
    import graphcluster

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", graphcluster.Notice)
        yield


class DemoTables:
    """The tables of examples/tables.sql, as Parquet files."""

    def __init__(self, binary, directory):
        self.binary, self.directory = binary, directory
        self.edges, self.features = directory / "payments.parquet", directory / "customers.parquet"
        copy_statements = f"COPY payments TO '{self.edges}'; COPY customers TO '{self.features}'"
        subprocess.run(
            [binary, "sql", "--", (EXAMPLES_DIRECTORY / "tables.sql").read_text() + copy_statements],
            check=True,
            capture_output=True,
        )
        self.expected_rows = self.run_cli_query(
            "SELECT * FROM r2fgc_cluster('edges', 'features', 8, seed => 3, epochs => 10)"
        )

    def run_cli_query(self, query):
        table_flags = [f"--table=edges={self.edges}", f"--table=features={self.features}"]
        output = self.directory / "output.parquet"
        subprocess.run([self.binary, "sql", *table_flags, f"--output={output}", query], check=True, capture_output=True)
        return pyarrow.parquet.read_table(output).to_pydict()


@pytest.fixture(scope="session")
def demo(binary, tmp_path_factory):
    return DemoTables(binary, tmp_path_factory.mktemp("demo"))


@pytest.fixture
def examples_directory():
    return EXAMPLES_DIRECTORY


@pytest.fixture
def work_directory(demo, tmp_path):
    """A directory with the demo tables and the example pipeline."""
    for file in [demo.edges, demo.features, EXAMPLES_DIRECTORY / "segments.yaml"]:
        (tmp_path / file.name).write_bytes(file.read_bytes())
    return tmp_path


@pytest.fixture
def run_python(work_directory):
    """Runs code in a new interpreter, in `work_directory`."""

    def run_code(code, **options):
        command = [sys.executable, "-c", code]
        return subprocess.run(command, cwd=work_directory, capture_output=True, text=True, timeout=300, **options)

    return run_code
