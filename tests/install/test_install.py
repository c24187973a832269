"""Installs the product with pip and cargo, and runs it without the build directory. Run with `make test-install`.

Downloads torch and Airflow, and compiles the HEAD commit twice.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pyarrow.parquet
import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
BUILD_DIRECTORY = Path(os.environ["CARGO_TARGET_DIR"])
AIRFLOW_REQUIREMENT = "apache-airflow==3.4.1"
CLUSTER_QUERY = "SELECT * FROM r2fgc_cluster('edges', 'features', 4)"


def run_command(*command, **options):
    """Asserts that `command` succeeds, and returns its combined stdout and stderr."""
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout


def run_in_clean_environment(directory, *command, **variables):
    """Runs `command` in `directory` with no environment variables but HOME, PATH and `variables`."""
    return run_command(*command, cwd=directory, env={"HOME": str(directory), "PATH": "/usr/bin:/bin"} | variables)


@contextlib.contextmanager
def hide_build_directory():
    hidden_directory = BUILD_DIRECTORY.rename(BUILD_DIRECTORY.with_name(f"{BUILD_DIRECTORY.name}-hidden"))
    try:
        yield
    finally:
        hidden_directory.rename(BUILD_DIRECTORY)


def run_smoke_test(binary, directory):
    """Clusters the demo tables, checks the result, and returns the path of the libtorch that `binary` loaded."""
    setup_sql = (REPOSITORY_ROOT / "examples/tables.sql").read_text()
    setup_sql += "COPY payments TO 'payments.parquet'; COPY customers TO 'customers.parquet'"
    table_flags = ["--table=edges=payments.parquet", "--table=features=customers.parquet"]
    with hide_build_directory():
        run_in_clean_environment(directory, binary, "sql", "--", setup_sql)
        run_in_clean_environment(directory, binary, "sql", *table_flags, "--output=clusters.parquet", CLUSTER_QUERY)
        doctor_output = run_in_clean_environment(directory, binary, "doctor")
    rows = pyarrow.parquet.read_table(directory / "clusters.parquet").to_pylist()
    # The true class of customer "c-N" is N % 4.
    contingency_table = Counter((int(row["node_id"][2:]) % 4, row["cluster_id"]) for row in rows)
    assert len(rows) == 2000
    assert sum(count for _, count in contingency_table.most_common(4)) > 1700
    return Path(re.search(r"^libtorch .*, at (.*)$", doctor_output, re.MULTILINE)[1])


def check_python_package(venv_bin, directory):
    """Checks the command and the Python API of the package installed in a virtual environment."""
    assert run_smoke_test(venv_bin / "graphcluster", directory).is_relative_to(venv_bin.parent)
    code = """if True:
        import graphcluster, pathlib, pyarrow.parquet
        clusters = graphcluster.cluster('payments.parquet', 'customers.parquet', 4)
        assert clusters.to_pydict() == pyarrow.parquet.read_table('clusters.parquet').to_pydict()
        assert pathlib.Path(graphcluster.__file__).with_name('_native.pyi').exists()
        import torch
        assert torch.ones(2).sum() == 2"""
    with hide_build_directory():
        run_in_clean_environment(directory, venv_bin / "python", "-c", code)


def remove_workspace_fingerprints():
    for fingerprint in BUILD_DIRECTORY.glob("release/.fingerprint/graphcluster-*"):
        shutil.rmtree(fingerprint)


@pytest.fixture
def venv_bin():
    """The `bin` directory of an empty virtual environment. It is deleted after each test, because torch is large."""
    with tempfile.TemporaryDirectory() as directory:
        run_command(sys.executable, "-m", "venv", directory)
        yield Path(directory).resolve() / "bin"


@pytest.fixture
def head_commit():
    """The hash of HEAD.

    Its build shares the checkout's target directory. Removing the fingerprints before and after keeps cargo from
    reusing the workspace crates of one build for the other."""
    remove_workspace_fingerprints()
    yield run_command("git", "rev-parse", "HEAD", cwd=REPOSITORY_ROOT).strip()
    remove_workspace_fingerprints()


def test_wheel_installs_and_runs_in_airflow(venv_bin, tmp_path):
    wheel = max((BUILD_DIRECTORY / "wheels").glob("graphcluster-*.whl"), key=os.path.getmtime)
    run_command(venv_bin / "pip", "install", "--no-compile", wheel)
    check_python_package(venv_bin, tmp_path)

    run_command(venv_bin / "pip", "install", "--no-compile", AIRFLOW_REQUIREMENT)
    for name in ["airflow_dag.py", "segments.yaml"]:
        shutil.copy(REPOSITORY_ROOT / "examples" / name, tmp_path)
    variables = {"AIRFLOW__CORE__DAGS_FOLDER": str(tmp_path), "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}
    airflow = venv_bin / "airflow"
    run_in_clean_environment(tmp_path, airflow, "db", "migrate", **variables)
    run_in_clean_environment(tmp_path, airflow, "dags", "test", "customer_segments", "2026-01-31", **variables)
    assert pyarrow.parquet.read_table(tmp_path / "segments.parquet").num_rows == 2000


def test_cargo_installs_from_git(head_commit, tmp_path):
    source_flags = ["--git", REPOSITORY_ROOT.as_uri(), "--rev", head_commit]
    log = run_command("cargo", "install", "--locked", *source_flags, "--root", tmp_path, "graphcluster", cwd=tmp_path)
    assert "Compiling graphcluster-engine" in log
    libtorch_path = run_smoke_test(tmp_path / "bin/graphcluster", tmp_path)
    assert libtorch_path.is_relative_to(Path(os.environ["LIBTORCH"]).resolve())


def test_pip_installs_from_git_without_libtorch_variable(venv_bin, head_commit, tmp_path):
    variables = {name: value for name, value in os.environ.items() if name != "LIBTORCH"}
    url = f"git+{REPOSITORY_ROOT.as_uri()}@{head_commit}"
    run_command(venv_bin / "pip", "install", "--no-compile", url, cwd=tmp_path, env=variables)
    check_python_package(venv_bin, tmp_path)
