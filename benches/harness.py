"""Runs the `graphcluster` command on a dataset and measures it. Uses only the standard library."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DEFAULT_BINARY = "target/release/graphcluster"
METHODS = ["graph_cluster", "r2fgc_cluster", "dsagc_cluster"]
INPUT_TABLES = ["edges", "features"]
TABLES = [*INPUT_TABLES, "labels"]


@dataclass
class Measurement:
    """The JSON rows that a process printed, its elapsed time and its peak resident memory."""

    rows: list[dict[str, Any]]
    seconds: float
    peak_gib: float


@dataclass
class Dataset:
    """A directory with edges.parquet, features.parquet and labels.parquet (node_id, label)."""

    binary: str
    directory: Path

    @property
    def name(self) -> str:
        return self.directory.name

    def get_table_path(self, table_name: str) -> Path:
        return self.directory.absolute() / f"{table_name}.parquet"

    def run_command(self, subcommand: str, *arguments: str) -> Measurement:
        """Runs a subcommand with each of `TABLES` registered."""
        table_flags = [f"--table={name}={self.get_table_path(name)}" for name in TABLES]
        return measure_process([self.binary, subcommand, *table_flags, *arguments])

    def run_sql(self, script: str, *arguments: str) -> Measurement:
        return self.run_command("sql", "--format", "json", *arguments, script)

    def count_classes(self) -> int:
        return int(self.run_sql("SELECT count(DISTINCT label) AS k FROM labels").rows[0]["k"])


def measure_process(command: list[str]) -> Measurement:
    """Runs `command`, which must print JSON lines or nothing. Exits with its stderr if it fails."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode != 0:
            sys.exit(f"{command[-1][:300]}\n{stderr.read()}")
        return Measurement([json.loads(line) for line in stdout], seconds, usage.ru_maxrss / 2**20)


def quote_path(path: Path) -> str:
    """Returns the absolute path as an SQL string literal."""
    return "'" + str(path.absolute()).replace("'", "''") + "'"


def build_random_sql(seed_expression: str) -> str:
    """Returns an SQL expression that hashes `seed_expression` to a pseudorandom number in [0, 1)."""
    return f"(abs(sin({seed_expression}) * 43758.5453) % 1)"


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--bin", default=DEFAULT_BINARY)
    parser.add_argument("directories", nargs="+", type=Path, help="directories to search recursively for datasets")
    return parser


def find_datasets(arguments: argparse.Namespace) -> list[Dataset]:
    label_paths = [path for directory in arguments.directories for path in sorted(directory.rglob("labels.parquet"))]
    if not label_paths:
        sys.exit(
            f"no dataset in {', '.join(map(str, arguments.directories))}: "
            "expected a directory with edges.parquet, features.parquet and labels.parquet"
        )
    return [Dataset(arguments.bin, path.parent) for path in label_paths]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a Markdown table, flushing each row as soon as it is measured."""
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
