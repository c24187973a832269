#!/usr/bin/env python3
"""Print each function's time, peak memory and time per phase. Pass graphs of several sizes to measure scaling."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import METHODS, Dataset, create_parser, find_datasets, print_table, quote_path

SECONDS_PER_UNIT = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0}


def format_phase_times(plan: str) -> str:
    """Extracts the `<phase>_time` metrics from the output of EXPLAIN ANALYZE, converted to seconds."""
    exec_line = next(line for line in plan.splitlines() if "GraphExec" in line)
    return ", ".join(
        f"{phase.replace('_', ' ')} {float(value) * SECONDS_PER_UNIT[unit]:.2f}"
        for phase, value, unit in re.findall(r"(\w+)_time=([\d.]+)(\w+)", exec_line)
    )


def build_fit_arguments(dataset: Dataset, device: str) -> str:
    return f"'edges', 'features', {dataset.count_classes()}, device => '{device}'"


def measure_functions(dataset: Dataset, device: str) -> Iterator[list[str]]:
    fit_arguments = build_fit_arguments(dataset, device)
    with tempfile.TemporaryDirectory() as directory:
        model = quote_path(Path(directory, "model"))
        dataset.run_sql(f"SELECT count(*) FROM graph_cluster({fit_arguments}, save_model => {model})")
        calls = dict.fromkeys(METHODS, fit_arguments)
        calls["cluster_predict"] = f"{model}, 'edges', 'features', device => '{device}'"
        for function, arguments in calls.items():
            run = dataset.run_sql(f"EXPLAIN ANALYZE SELECT * FROM {function}({arguments})")
            phase_times = format_phase_times(run.rows[0]["plan"])
            yield [dataset.name, function, f"{run.seconds:.2f}", f"{run.peak_gib:.2f}", phase_times]


def measure_memory_growth(dataset: Dataset, device: str, query_counts: list[int]) -> Iterator[list[object]]:
    """Cycles through `METHODS` in one process. With a memory leak, the peak grows with the query count."""
    fit_arguments = build_fit_arguments(dataset, device)
    queries = [f"SELECT count(*) FROM {method}({fit_arguments});" for method in METHODS]
    for query_count in query_counts:
        script = "".join(queries[index % len(queries)] for index in range(query_count))
        yield [dataset.name, query_count, f"{dataset.run_sql(script).peak_gib:.3f}"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--queries", type=int, default=0, help="number of queries for a leak test on the first graph")
    arguments = parser.parse_args()
    datasets = find_datasets(arguments)
    header = ["graph", "function", "seconds", "peak GiB", "seconds per phase"]
    print_table(header, (row for dataset in datasets for row in measure_functions(dataset, arguments.device)))
    if arguments.queries:
        rows = measure_memory_growth(datasets[0], arguments.device, [arguments.queries // 10, arguments.queries])
        print_table(["graph", "queries", "peak GiB"], rows)


if __name__ == "__main__":
    main()
