#!/usr/bin/env python3
"""Write a synthetic dataset with planted clusters of equal size, using only the `graphcluster` command."""

import argparse
import random
from pathlib import Path

from harness import DEFAULT_BINARY, build_random_sql, measure_process, quote_path


def build_uniform_sql(salt: float) -> str:
    """Returns an SQL expression for a pseudorandom number in [0, 1), determined by `salt` and the column `value`."""
    return build_random_sql(f"value * {salt}")


def build_feature_sql(k: int, rng: random.Random) -> str:
    """Returns an SQL expression for one feature: the center of the node's cluster plus uniform noise."""
    centers = [round(rng.gauss(0, 0.05), 4) for _ in range(k)]
    return f"CAST({centers}[value % {k} + 1] + {build_uniform_sql(rng.uniform(1, 100))} AS FLOAT)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", default=DEFAULT_BINARY)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--features", type=int, default=128, help="number of features per node")
    parser.add_argument("--clusters", type=int, default=16)
    arguments = parser.parse_args()
    node_count, k = arguments.nodes, arguments.clusters
    rng = random.Random(0)

    # Node n is in cluster n % k and is the source of ten edges. An edge stays in its source's cluster with
    # probability 0.33, and otherwise goes to a random cluster.
    source = f"value % {node_count}"
    random_cluster = f"CAST({k} * {build_uniform_sql(78.233)} AS BIGINT)"
    target_cluster = f"CASE WHEN {build_uniform_sql(12.9898)} < 0.33 THEN {source} % {k} ELSE {random_cluster} END"
    target = f"{k} * CAST({node_count // k} * {build_uniform_sql(37.719)} AS BIGINT) + {target_cluster}"
    features = ", ".join(build_feature_sql(k, rng) for _ in range(arguments.features))
    queries = {
        "labels": f"SELECT value AS node_id, value % {k} AS label FROM range({node_count})",
        "edges": f"SELECT {source} AS src, {target} AS dst FROM range({10 * node_count})",
        "features": f"SELECT value AS node_id, [{features}] AS features FROM range({node_count})",
    }
    for table_name, query in queries.items():
        path = quote_path(arguments.directory / f"{table_name}.parquet")
        measure_process([arguments.bin, "sql", "--format", "json", f"COPY ({query}) TO {path}"])


if __name__ == "__main__":
    main()
