#!/usr/bin/env python3
"""Print each function's accuracy on the CPU and on CUDA, and the ARI between devices and between two CUDA runs."""

from harness import METHODS, Dataset, create_parser, find_datasets, print_table

SCORES_SQL = """
SELECT 100 * cluster_accuracy(label, cpu.cluster_id) AS cpu_accuracy,
       100 * cluster_accuracy(label, cuda.cluster_id) AS cuda_accuracy,
       cluster_ari(cpu.cluster_id, cuda.cluster_id) AS device_ari,
       cluster_ari(cuda.cluster_id, cuda_rerun.cluster_id) AS rerun_ari
FROM labels JOIN cpu USING (node_id) JOIN cuda USING (node_id) JOIN cuda_rerun USING (node_id);"""


def compare_devices(dataset: Dataset, method: str, device: str) -> list[str]:
    k = dataset.count_classes()
    fit_statements = [
        f"CREATE TABLE {table_name} AS SELECT * FROM {method}('edges', 'features', {k}, device => '{fit_device}');"
        for table_name, fit_device in {"cpu": "cpu", "cuda": device, "cuda_rerun": device}.items()
    ]
    [scores] = dataset.run_sql("".join([*fit_statements, SCORES_SQL])).rows
    accuracies = [f"{scores[name]:.1f}" for name in ("cpu_accuracy", "cuda_accuracy")]
    return [dataset.name, method, *accuracies, f"{scores['device_ari']:.3f}", f"{scores['rerun_ari']:.3f}"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    arguments = parser.parse_args()
    header = ["graph", "function", "CPU accuracy", "CUDA accuracy", "ARI, CUDA vs. CPU", "ARI, CUDA vs. rerun"]
    datasets = find_datasets(arguments)
    rows = (compare_devices(dataset, method, arguments.device) for dataset in datasets for method in METHODS)
    print_table(header, rows)


if __name__ == "__main__":
    main()
