#!/usr/bin/env python3
"""Print the stability of clusters under `previous`, and a saved model's predictions for fitted and held-out nodes."""

import tempfile
from pathlib import Path

from harness import METHODS, Dataset, build_random_sql, create_parser, find_datasets, print_table, quote_path

# `rewired_edges` changes the destination of 1% of the edges. `training_features` holds out every tenth node.
SCORES_SQL = """
CREATE TABLE rewired_edges AS
SELECT src,
       CASE WHEN u < 0.01 THEN CAST(100 * u * (SELECT max(node_id) FROM labels) AS BIGINT) ELSE dst END AS dst
FROM (SELECT src, dst, {random} AS u FROM edges);
CREATE VIEW training_features AS SELECT * FROM features WHERE node_id % 10 <> 0;

CREATE TABLE full_fit AS SELECT * FROM {method}('edges', 'features', {k}, save_model => {full_model});
CREATE TABLE training_fit AS
SELECT * FROM {method}('edges', 'training_features', {k}, unknown_nodes => 'drop', save_model => {training_model});

SELECT 100 * avg(CAST(full_fit.cluster_id = refit.cluster_id AS INT)) AS unchanged,
       100 * avg(CAST(full_fit.cluster_id = predicted.cluster_id AS INT)) AS reproduced,
       100 * cluster_accuracy(label, full_fit.cluster_id) FILTER (WHERE labels.node_id % 10 = 0) AS fitted_accuracy,
       100 * cluster_accuracy(label, held_out.cluster_id) FILTER (WHERE labels.node_id % 10 = 0) AS held_out_accuracy
FROM full_fit JOIN labels ON labels.node_id = full_fit.node_id
JOIN {method}('rewired_edges', 'features', {k}, previous => 'full_fit') refit ON refit.node_id = full_fit.node_id
JOIN cluster_predict({full_model}, 'edges', 'features') predicted ON predicted.node_id = full_fit.node_id
JOIN cluster_predict({training_model}, 'edges', 'features') held_out ON held_out.node_id = full_fit.node_id;"""


def measure_method(dataset: Dataset, method: str) -> list[str]:
    random_sql = build_random_sql("src * 12.9898 + dst * 78.233")
    with tempfile.TemporaryDirectory() as directory:
        model_paths = {name: quote_path(Path(directory, name)) for name in ("full_model", "training_model")}
        script = SCORES_SQL.format(method=method, k=dataset.count_classes(), random=random_sql, **model_paths)
        [scores] = dataset.run_sql(script).rows
    return [dataset.name, method, *(f"{score:.1f}" for score in scores.values())]


def main() -> None:
    datasets = find_datasets(create_parser(__doc__).parse_args())
    header = ["graph", "function", "unchanged after rewiring 1% of edges", "reproduced by the model"]
    header += ["accuracy on 10% of nodes, fitted", "accuracy on the same nodes, held out"]
    print_table(header, (measure_method(dataset, method) for method in METHODS for dataset in datasets))


if __name__ == "__main__":
    main()
