#!/usr/bin/env python3
"""Print the time of every function and the report on synthetic inputs of different shapes, at 1x and 10x size.

Each dataset is cached in DIRECTORY/SHAPE-NODES, where the other benchmarks can read it.
"""

import argparse
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import DEFAULT_BINARY, Dataset, print_table, quote_path

LABELS_SQL = "(SELECT node_id, label AS cluster_id FROM labels)"


@dataclass
class SyntheticGraph:
    """`labels`, `ids` and each feature column have one entry per node. `edges` is [edge_count, 2] node indices."""

    labels: np.ndarray
    edges: np.ndarray
    features: dict[str, pa.Array]
    ids: pa.Array
    file_count: int = 1


def generate_planted(node_count: int, rng: np.random.Generator, k: int = 10, feature_count: int = 32) -> SyntheticGraph:
    """Eight edges per node. Each stays in its source's cluster with probability 0.5, and is otherwise random."""
    labels = np.arange(node_count) % k
    sources = np.tile(np.arange(node_count), 8)
    edge_count = len(sources)
    target_labels = np.where(rng.random(edge_count) < 0.5, labels[sources], rng.integers(k, size=edge_count))
    edges = np.c_[sources, k * rng.integers(node_count // k, size=edge_count) + target_labels]
    values = rng.standard_normal((node_count, feature_count), np.float32)
    values += rng.standard_normal((k, feature_count), np.float32)[labels] * 2 / feature_count**0.5
    feature_lists = pa.ListArray.from_arrays(np.arange(node_count + 1) * feature_count, values.ravel())
    return SyntheticGraph(labels, edges, {"features": feature_lists}, pa.array(np.arange(node_count)))


def generate_string_ids(node_count: int, rng: np.random.Generator) -> SyntheticGraph:
    graph = generate_planted(node_count, rng)
    graph.ids = pa.array([f"https://example.org/customers/{rng.bytes(16).hex()}" for _ in range(node_count)])
    return graph


def generate_wide_sparse(node_count: int, rng: np.random.Generator) -> SyntheticGraph:
    """A map column with 40 of 100,000 terms per node. Frequencies are skewed, and a third depend on the cluster."""
    graph = generate_planted(node_count, rng)
    terms_per_node = 40
    ranks = (2500 ** rng.random((node_count, terms_per_node))).astype(int) - 1
    ranks[:, ::3] = (ranks[:, ::3] + 250 * graph.labels[:, None]) % 2500
    vocabulary = pa.array([f"word{index}" for index in range(2500 * terms_per_node)])
    terms = vocabulary.take((ranks * terms_per_node + range(terms_per_node)).ravel())
    term_counts = rng.integers(1, 4, node_count * terms_per_node)
    graph.features = {"words": pa.MapArray.from_arrays(np.arange(node_count + 1) * terms_per_node, terms, term_counts)}
    return graph


def generate_many_columns(node_count: int, rng: np.random.Generator) -> SyntheticGraph:
    """450 numeric and 50 categorical columns."""
    graph = generate_planted(node_count, rng, feature_count=500)
    values = graph.features.pop("features").flatten().to_numpy().reshape(node_count, -1)
    categories = pa.array(["low", "modest", "middling", "high", "top"])
    for index, column in enumerate(values.T):
        is_categorical = index % 10 == 0
        array = categories.take(np.digitize(column, [-1, -0.3, 0.3, 1])) if is_categorical else pa.array(column)
        graph.features[f"column{index}"] = array
    return graph


def generate_hubs(node_count: int, rng: np.random.Generator) -> SyntheticGraph:
    """Five hubs, each adjacent to half of all nodes."""
    graph = generate_planted(node_count, rng)
    hub_degree = node_count // 2
    hub_edges = [np.c_[np.full(hub_degree, hub), rng.permutation(node_count)[:hub_degree]] for hub in range(5)]
    graph.edges = np.concatenate([graph.edges, *hub_edges])
    return graph


def generate_many_components(node_count: int, rng: np.random.Generator) -> SyntheticGraph:
    """Each connected component is a path of five nodes."""
    graph = generate_planted(node_count, rng)
    sources = np.flatnonzero(np.arange(node_count) % 50 < 40)
    graph.edges = np.c_[sources, sources + 10]
    return graph


def generate_small_files(node_count: int, rng: np.random.Generator) -> SyntheticGraph:
    """Each input table is a directory with one file per twenty nodes."""
    graph = generate_planted(node_count, rng)
    graph.file_count = node_count // 20
    return graph


GENERATORS: dict[str, Callable[[int, np.random.Generator], SyntheticGraph]] = {
    "planted": generate_planted,
    "string_ids": generate_string_ids,
    "wide_sparse": generate_wide_sparse,
    "many_columns": generate_many_columns,
    "hubs": generate_hubs,
    "many_components": generate_many_components,
    "many_clusters": partial(generate_planted, k=200),
    "small_files": generate_small_files,
}


def write_graph(graph: SyntheticGraph, dataset: Dataset) -> None:
    """Writes the labels last, so that their presence marks a complete dataset."""
    dataset.directory.mkdir(parents=True)
    edges = {"src": graph.ids.take(graph.edges[:, 0]), "dst": graph.ids.take(graph.edges[:, 1])}
    for name, columns in [("edges", edges), ("features", {"node_id": graph.ids} | graph.features)]:
        table, path = pa.table(columns), dataset.get_table_path(name)
        if graph.file_count == 1:
            pq.write_table(table, path, row_group_size=1 << 16)
            continue
        path.mkdir()
        rows_per_file = -(-len(table) // graph.file_count)
        for index in range(graph.file_count):
            pq.write_table(table.slice(index * rows_per_file, rows_per_file), path / f"{index}.parquet")
    pq.write_table(pa.table({"node_id": graph.ids, "label": graph.labels}), dataset.get_table_path("labels"))


def build_commands(k: int, directory: Path) -> dict[str, list[str]]:
    """Returns the arguments of each command by name. The first writes the model that `cluster_predict` reads."""
    model = quote_path(directory / "model")
    calls = {
        "save_model": f"graph_cluster('edges', 'features', {k}, save_model => {model})",
        "graph_cluster": f"graph_cluster('edges', 'features', {k})",
        "without k": "graph_cluster('edges', 'features')",
        "without features": f"graph_cluster('edges', NULL, {k})",
        "previous": f"graph_cluster('edges', 'features', {k}, previous => {LABELS_SQL})",
        "r2fgc_cluster": f"r2fgc_cluster('edges', 'features', {k})",
        "dsagc_cluster": f"dsagc_cluster('edges', 'features', {k})",
        "cluster_predict": f"cluster_predict({model}, 'edges', 'features')",
        "knn_graph": "knn_graph('features', 10)",
        "normalized_adjacency": "normalized_adjacency('edges')",
        "cluster_quality": f"cluster_quality('edges', {LABELS_SQL})",
        "cluster_links": f"cluster_links('edges', {LABELS_SQL})",
        "cluster_profile": f"cluster_profile('features', {LABELS_SQL})",
        "cluster_changes": f"cluster_changes({LABELS_SQL}, {LABELS_SQL})",
        "cluster_accuracy": "(SELECT cluster_accuracy(label, (label * 7 + 3) % 199) FROM labels)",
    }
    output_flag = f"--output={directory}/result.parquet"
    commands = {name: ["sql", output_flag, f"SELECT * FROM {call}"] for name, call in calls.items()}
    commands["report"] = ["report", f"--table=clusters={directory}/clusters.parquet", f"--output={directory}/page.html"]
    return commands


def time_commands(shape: str, node_count: int, arguments: argparse.Namespace) -> dict[str, float]:
    dataset = Dataset(arguments.bin, arguments.directory / f"{shape}-{node_count}")
    if not dataset.get_table_path("labels").exists():
        shutil.rmtree(dataset.directory, ignore_errors=True)
        write_graph(GENERATORS[shape](node_count, np.random.default_rng(0)), dataset)
    with tempfile.TemporaryDirectory() as directory:
        dataset.run_sql(f"COPY {LABELS_SQL} TO {quote_path(Path(directory, 'clusters.parquet'))}")
        return {
            name: dataset.run_command(*command).seconds
            for name, command in build_commands(dataset.count_classes(), Path(directory)).items()
            if re.search(arguments.only, name)
        }


def measure_shapes(shapes: list[str], arguments: argparse.Namespace) -> Iterator[list[str]]:
    timings = [[time_commands(shape, arguments.nodes * factor, arguments) for factor in (1, 10)] for shape in shapes]
    for name in timings[0][0]:
        yield [name, *(f"{small[name]:.1f}, {large[name]:.1f}" for small, large in timings)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", default=DEFAULT_BINARY)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--nodes", type=int, default=20_000, help="node count at 1x size; a multiple of 200")
    parser.add_argument("--shapes", default="", help="regular expression that selects shapes by name")
    parser.add_argument(
        "--only", default="", help="regular expression that selects commands; cluster_predict requires save_model"
    )
    arguments = parser.parse_args()
    shapes = [shape for shape in GENERATORS if re.search(arguments.shapes, shape)]
    print_table(["seconds", *(shape.replace("_", " ") for shape in shapes)], measure_shapes(shapes, arguments))


if __name__ == "__main__":
    main()
