#!/usr/bin/env python3
"""Print the time, memory and output size of the analysis functions and the report, relative to graph_cluster."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import Dataset, Measurement, create_parser, find_datasets, print_table

ANALYSIS_CALLS = [
    "cluster_quality('edges', 'clusters')",
    "cluster_links('edges', 'clusters')",
    "cluster_profile('features', 'clusters')",
    "cluster_changes((SELECT node_id, label AS cluster_id FROM labels), 'clusters')",
]


def measure_dataset(dataset: Dataset, repeat_count: int) -> Iterator[list[str]]:
    def measure_median(*arguments: str) -> Measurement:
        """Returns the run with the median time. Each run is a whole process, including reading and writing."""
        runs = sorted((dataset.run_command(*arguments) for _ in range(repeat_count)), key=lambda run: run.seconds)
        return runs[repeat_count // 2]

    with tempfile.TemporaryDirectory() as directory:
        clusters_path = Path(directory, "clusters.parquet")
        result_path = Path(directory, "result.parquet")
        report_path = Path(directory, "report.html")
        query = f"SELECT * FROM graph_cluster('edges', 'features', {dataset.count_classes()}, device => 'cpu')"
        fit_run = measure_median("sql", "--output", str(clusters_path), query)

        def format_row(name: str, run: Measurement, output_path: Path) -> list[str]:
            times = [f"{run.seconds:.2f}", f"{run.seconds / fit_run.seconds:.1%}"]
            return [dataset.name, name, *times, f"{run.peak_gib:.2f}", f"{output_path.stat().st_size / 1e6:.3f}"]

        yield format_row("graph_cluster", fit_run, clusters_path)
        table_flag = f"--table=clusters={clusters_path}"
        for call in ANALYSIS_CALLS:
            run = measure_median("sql", table_flag, "--output", str(result_path), f"SELECT * FROM {call}")
            yield format_row(call.partition("(")[0], run, result_path)
        yield format_row("report", measure_median("report", table_flag, "--output", str(report_path)), report_path)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--repeats", type=int, default=3, choices=range(1, 10), help="number of runs; the median is reported"
    )
    arguments = parser.parse_args()
    datasets = find_datasets(arguments)
    header = ["graph", "command", "seconds", "relative to graph_cluster", "peak GiB", "MB written"]
    print_table(header, (row for dataset in datasets for row in measure_dataset(dataset, arguments.repeats)))


if __name__ == "__main__":
    main()
