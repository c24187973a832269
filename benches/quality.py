#!/usr/bin/env python3
"""Print each function's accuracy at default options, and ablations of each paper's components."""

from collections.abc import Iterator
from statistics import mean, pstdev

from harness import METHODS, Dataset, create_parser, find_datasets, print_table

ABLATIONS = {
    "r2fgc_cluster": {
        "no global relations": "global_weight => 0",
        "no local relations": "local_weight => 0",
        "no relation preservation": "preservation_weight => 0",
        "no de-redundancy": "redundancy_weight => 0",
        "no global or local relations": "global_weight => 0, local_weight => 0",
        "no augmentation": "noise => 0, prune_share => 0, teleport => 1",
        "no propagation regularisation": "propagation_weight => 0",
        "no reconstruction": "reconstruction_weight => 0, adjacency_weight => 0",
        "no self-training": "clustering_weight => 0",
        "no training": "epochs => 0, pretrain_epochs => 0",
        "no input smoothing": "smoothing => 0",
    },
    "dsagc_cluster": {
        "no final classifier": "classifier_epochs => 0",
        "no self-supervision": "similarity_weight => 0",
        "no first reliability test": "central_share => 1",
        "no second reliability test": "margin_share => 1",
        "no reliability tests": "central_share => 1, margin_share => 1",
        "no Laplacian filter": "filter_order => 0",
        "no training": "epochs => 0, pretrain_epochs => 0",
        "no input smoothing": "smoothing => 0",
    },
}

SCORES_SQL = """
WITH scored AS (
    SELECT label, cluster_id, ntile(2) OVER (ORDER BY confidence DESC, node_id) AS half
    FROM {call} JOIN labels USING (node_id))
SELECT 100 * cluster_accuracy(label, cluster_id) AS accuracy, 100 * cluster_nmi(label, cluster_id) AS nmi,
       100 * cluster_accuracy(label, cluster_id) FILTER (WHERE half = 1) AS high_confidence_accuracy,
       100 * cluster_accuracy(label, cluster_id) FILTER (WHERE half = 2) AS low_confidence_accuracy,
       count(DISTINCT cluster_id) AS k
FROM scored;"""


def compute_scores(
    dataset: Dataset, method: str, k: int | None, seed_count: int, options: str = ""
) -> dict[str, list[float]]:
    """Returns each column of `SCORES_SQL`, with one value per seed. If `k` is None, the method selects it."""
    extra_arguments = f", {options}" if options else ""
    calls = [
        f"{method}('edges', 'features', {k or 'NULL'}, seed => {seed}{extra_arguments})" for seed in range(seed_count)
    ]
    rows = dataset.run_sql("".join(SCORES_SQL.format(call=call) for call in calls)).rows
    return {name: [row[name] for row in rows] for name in rows[0]}


def measure_defaults(dataset: Dataset, seed_count: int) -> Iterator[list[object]]:
    class_count = dataset.count_classes()
    cases: list[tuple[str, int | None]] = [*((method, class_count) for method in METHODS), ("graph_cluster", None)]
    for method, k in cases:
        scores = compute_scores(dataset, method, k, seed_count)
        yield [
            dataset.name,
            method,
            k or "selected " + ", ".join(map(str, sorted(set(scores["k"])))),
            f"{mean(scores['accuracy']):.1f} ± {pstdev(scores['accuracy']):.1f}",
            *(f"{mean(scores[name]):.1f}" for name in ("nmi", "high_confidence_accuracy", "low_confidence_accuracy")),
        ]


def measure_ablations(method: str, datasets: list[Dataset], seed_count: int) -> Iterator[list[str]]:
    class_counts = [dataset.count_classes() for dataset in datasets]
    for name, options in {"full method": "", **ABLATIONS[method]}.items():
        accuracies = [
            mean(compute_scores(dataset, method, k, seed_count, options)["accuracy"])
            for dataset, k in zip(datasets, class_counts, strict=True)
        ]
        yield [name, *(f"{accuracy:.1f}" for accuracy in [*accuracies, mean(accuracies)])]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="number of seeds at default options; 0 skips that table")
    parser.add_argument("--ablation-seeds", type=int, default=2, help="number of seeds per ablation; 0 skips them")
    arguments = parser.parse_args()
    datasets = find_datasets(arguments)
    if arguments.seeds:
        header = ["graph", "function", "k", "accuracy", "NMI", "high-confidence half", "low-confidence half"]
        print_table(header, (row for dataset in datasets for row in measure_defaults(dataset, arguments.seeds)))
    if arguments.ablation_seeds:
        for method in ABLATIONS:
            header = [method, *(dataset.name for dataset in datasets), "mean"]
            print_table(header, measure_ablations(method, datasets, arguments.ablation_seeds))


if __name__ == "__main__":
    main()
