#!/usr/bin/env python3
"""Print the recall and time of `knn_graph`, compared with scikit-learn's exact search, on Gaussian clusters."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import DEFAULT_BINARY, measure_process, print_table, quote_path
from sklearn.datasets import make_blobs
from sklearn.neighbors import NearestNeighbors


def compute_recall(edges: pa.Table, exact_neighbors: np.ndarray) -> float:
    """Returns the fraction of `exact_neighbors` (shape [node_count, neighbor_count]) that `edges` contains."""
    node_count = len(exact_neighbors)
    actual_pairs = edges["src"].to_numpy() * node_count + edges["dst"].to_numpy()
    expected_pairs = np.arange(node_count)[:, None] * node_count + exact_neighbors
    return float(np.isin(expected_pairs, actual_pairs).mean())


def measure_metrics(binary: str, points: np.ndarray, neighbor_count: int) -> Iterator[list[str]]:
    """The time of `knn_graph` includes process startup and file I/O; that of scikit-learn covers only the search."""
    with tempfile.TemporaryDirectory() as directory:
        features_path, edges_path = Path(directory, "features.parquet"), Path(directory, "edges.parquet")
        features = pa.FixedSizeListArray.from_arrays(points.ravel(), points.shape[1])
        pq.write_table(pa.table({"id": np.arange(len(points)), "features": features}), features_path)
        for metric in ["euclidean", "cosine"]:
            query = f"SELECT * FROM knn_graph({quote_path(features_path)}, {neighbor_count}, metric => '{metric}')"
            seconds = measure_process([binary, "sql", "--output", str(edges_path), query]).seconds
            # On unit vectors, Euclidean and cosine distances rank alike, and scikit-learn's Euclidean search is faster.
            vectors = points / np.linalg.norm(points, axis=1, keepdims=True) if metric == "cosine" else points
            start_time = time.perf_counter()
            search = NearestNeighbors(n_neighbors=neighbor_count, algorithm="brute", n_jobs=-1).fit(vectors)
            exact_neighbors = search.kneighbors(return_distance=False)
            exact_seconds = time.perf_counter() - start_time
            recall = compute_recall(pq.read_table(edges_path), exact_neighbors)
            yield [metric, f"{recall:.3f}", f"{seconds:.2f}", f"{exact_seconds:.2f}", f"{exact_seconds / seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", default=DEFAULT_BINARY)
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--features", type=int, default=64, help="number of features per node")
    parser.add_argument("--clusters", type=int, default=16)
    parser.add_argument(
        "--center-std", type=float, default=1.0, help="standard deviation of the centers; within a cluster it is 1"
    )
    parser.add_argument("--neighbors", type=int, default=10)
    arguments = parser.parse_args()
    centers = np.random.default_rng(0).normal(0, arguments.center_std, (arguments.clusters, arguments.features))
    points = make_blobs(arguments.nodes, centers=centers, random_state=0)[0].astype(np.float32)
    header = ["metric", "recall", "knn_graph, seconds", "scikit-learn, seconds", "speedup"]
    print_table(header, measure_metrics(arguments.bin, points, arguments.neighbors))


if __name__ == "__main__":
    main()
