#!/usr/bin/env python3
"""Print the time of one fit through each interface, relative to the command. Run with `make bench-interfaces`.

Each measurement uses a new process. For a library, the time excludes imports and loading the caller's data frames.
For a command, it is that of the whole process; the last column subtracts the startup time.
"""

import json
import re
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harness import INPUT_TABLES, METHODS, Dataset, create_parser, find_datasets, measure_process, print_table

PYTHON_RUNNER = Path(__file__).with_name("interfaces_python.py")
# Row label -> INTERFACE argument of interfaces.rs or interfaces_python.py.
RUST_INTERFACES = {"Rust, own context": "context", "Rust, Session": "session", "Rust, Polars frames": "polars"}
PYTHON_INTERFACES = {
    "Python, paths": "paths",
    "Python, Polars": "polars",
    "Python, pandas": "pandas",
    "Python, PyArrow": "pyarrow",
    "Python, DuckDB on the files": "duckdb",
    "Python, datafusion on the files": "datafusion",
}


def time_command(program: list[str], dataset: Dataset, query: str) -> float:
    table_flags = [f"--table={name}={dataset.get_table_path(name)}" for name in INPUT_TABLES]
    with tempfile.TemporaryDirectory() as directory:
        return measure_process([*program, "sql", *table_flags, f"--output={directory}/clusters.parquet", query]).seconds


def time_pipeline(dataset: Dataset, query: str) -> float:
    pipeline = {
        "version": 1,
        "name": "benchmark",
        "sources": {name: {"path": str(dataset.get_table_path(name))} for name in INPUT_TABLES},
        "steps": [{"name": "clusters", "sql": query}],
        "sinks": [{"from": "clusters", "path": "clusters.parquet", "mode": "overwrite"}],
    }
    with tempfile.TemporaryDirectory() as directory:
        pipeline_path = Path(directory, "pipeline.yaml")
        pipeline_path.write_text(json.dumps(pipeline))
        return measure_process(["sh", "-c", '"$0" run "$1" >/dev/null', dataset.binary, str(pipeline_path)]).seconds


def time_library(command: list[str], node_count: int) -> float:
    [result] = measure_process(command).rows
    if result["row_count"] != node_count:
        sys.exit(f"{command} returned {result['row_count']} rows, expected {node_count}")
    return float(result["seconds"])


def measure_dataset(dataset: Dataset, function: str, repeat_count: int, label_pattern: str) -> Iterator[list[str]]:
    k = dataset.count_classes()
    node_count = dataset.run_sql("SELECT count(*) AS n FROM features").rows[0]["n"]
    query = f"SELECT * FROM {function}('edges', 'features', {k})"
    wheel_command = [sys.executable, "-m", "graphcluster"]
    timers: dict[str, Callable[[], float]] = {
        "startup": partial(time_command, [dataset.binary], dataset, "SELECT 1"),
        "wheel startup": partial(time_command, wheel_command, dataset, "SELECT 1"),
        "command": partial(time_command, [dataset.binary], dataset, query),
        "wheel command": partial(time_command, wheel_command, dataset, query),
        "pipeline": partial(time_pipeline, dataset, query),
    }
    rust_runner = Path(dataset.binary).parent / "examples/interfaces"
    for label, interface in RUST_INTERFACES.items():
        timers[label] = partial(time_library, [str(rust_runner), interface, str(dataset.directory), query], node_count)
    for label, interface in PYTHON_INTERFACES.items():
        command = [sys.executable, str(PYTHON_RUNNER), interface, str(dataset.directory), function, str(k)]
        timers[label] = partial(time_library, command, node_count)
    timers = {label: timer for label, timer in timers.items() if re.search(f"startup|^command|{label_pattern}", label)}

    # Interleave the interfaces, so that changes in machine load affect all of them equally.
    samples = [{label: timer() for label, timer in timers.items()} for _ in range(repeat_count)]
    medians = {label: statistics.median(sample[label] for sample in samples) for label in timers}
    startup_seconds = dict.fromkeys(["command", "pipeline"], medians.pop("startup"))
    startup_seconds["wheel command"] = medians.pop("wheel startup")
    net_seconds = {label: seconds - startup_seconds.get(label, 0) for label, seconds in medians.items()}
    for label, seconds in medians.items():
        values = [seconds, seconds / medians["command"], net_seconds[label] / net_seconds["command"]]
        yield [f"{dataset.name} ({node_count:,} nodes)", label, *(f"{value:.2f}" for value in values)]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--function", default="r2fgc_cluster", choices=METHODS)
    parser.add_argument("--repeats", type=int, default=3, help="number of runs; the median is reported")
    parser.add_argument("--only", default="", help="regular expression that selects interfaces by name")
    arguments = parser.parse_args()
    header = ["graph", "interface", "seconds", "ratio to the command", "ratio excluding startup"]
    rows = (
        row
        for dataset in find_datasets(arguments)
        for row in measure_dataset(dataset, arguments.function, arguments.repeats, arguments.only)
    )
    print_table(header, rows)


if __name__ == "__main__":
    main()
