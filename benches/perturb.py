#!/usr/bin/env python3
"""Write copies of a dataset with perturbed edges or features and unchanged labels, to OUTPUT/NAME_PERTURBATION."""

import argparse
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import TABLES
from sklearn.decomposition import PCA


@dataclass
class Perturbation:
    table_name: str
    transform: Callable[[np.ndarray, np.random.Generator], np.ndarray]


def rewire_edges(edges: np.ndarray, rng: np.random.Generator, fraction: float) -> np.ndarray:
    """Permutes the endpoints of `fraction` of the edges. Degrees are kept, up to removed self-loops and duplicates."""
    is_selected = rng.random(len(edges)) < fraction
    edges = edges.copy()
    edges[is_selected] = rng.permutation(edges[is_selected].ravel()).reshape(-1, 2)
    return np.unique(np.sort(edges[edges[:, 0] != edges[:, 1]], axis=1), axis=0)


def shuffle_features(features: np.ndarray, rng: np.random.Generator, fraction: float) -> np.ndarray:
    """Permutes the feature rows of `fraction` of the nodes."""
    is_selected = rng.random(len(features)) < fraction
    features = features.copy()
    features[is_selected] = rng.permutation(features[is_selected])
    return features


def project_features(features: np.ndarray, rng: np.random.Generator, component_count: int) -> np.ndarray:
    """Returns dense, signed features: the leading principal components under a random rotation."""
    rotation = np.linalg.qr(rng.standard_normal((component_count, component_count)))[0]
    return np.asarray(PCA(component_count, random_state=0).fit_transform(features) @ rotation)


def sample_counts(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns heavy-tailed counts: Poisson samples of the non-negative features, with a log-normal scale per node."""
    node_scales = rng.lognormal(0.5, 1.0, (len(features), 1))
    return np.asarray(rng.poisson(node_scales * features / features[features > 0].mean()))


PERTURBATIONS = {
    "rewired50": Perturbation("edges", partial(rewire_edges, fraction=0.5)),
    "rewired90": Perturbation("edges", partial(rewire_edges, fraction=0.9)),
    "shuffled50": Perturbation("features", partial(shuffle_features, fraction=0.5)),
    "shuffled": Perturbation("features", partial(shuffle_features, fraction=1.0)),
    "dense64": Perturbation("features", partial(project_features, component_count=64)),
    "dense6": Perturbation("features", partial(project_features, component_count=6)),
    "counts": Perturbation("features", sample_counts),
}


def write_perturbed_dataset(input_directory: Path, output_directory: Path, perturbation: Perturbation) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    for table_name in TABLES:
        shutil.copyfile(input_directory / f"{table_name}.parquet", output_directory / f"{table_name}.parquet")
    rng = np.random.default_rng(0)
    file_name = f"{perturbation.table_name}.parquet"
    table = pq.read_table(input_directory / file_name)
    if perturbation.table_name == "edges":
        edges = perturbation.transform(np.c_[table["src"].to_numpy(), table["dst"].to_numpy()], rng)
        table = pa.table({"src": edges[:, 0], "dst": edges[:, 1]})
    else:
        features = table["features"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
        features = perturbation.transform(features, rng)
        feature_lists = pa.FixedSizeListArray.from_arrays(features.astype("f4").ravel(), features.shape[1])
        table = pa.table({"node_id": table["node_id"], "features": feature_lists})
    pq.write_table(table, output_directory / file_name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("datasets", nargs="+", type=Path, help="directories with {edges,features,labels}.parquet")
    arguments = parser.parse_args()
    for directory in arguments.datasets:
        for suffix, perturbation in PERTURBATIONS.items():
            write_perturbed_dataset(directory, arguments.output / f"{directory.name}_{suffix}", perturbation)


if __name__ == "__main__":
    main()
