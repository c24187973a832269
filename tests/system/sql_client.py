"""A runner for `graphcluster sql`, and a synthetic graph to query."""

import io
import os
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from servers import TIMEOUT_SECONDS

CLUSTER_COUNT = 4


class SqlClient:
    """Runs queries in `directory`, and checks that they leave no temporary files. `stderr` is the last query's."""

    def __init__(self, binary, directory):
        self.binary, self.directory, self.stderr = binary, directory, ""
        self.temporary_directory = directory / "temporary"
        self.temporary_directory.mkdir()

    def start_query(self, query, *flags, env=None):
        command = [self.binary, "sql", "--threads", "1", "--format", "csv", *flags, query]
        env = os.environ | {"TMPDIR": str(self.temporary_directory)} | (env or {})
        return subprocess.Popen(command, cwd=self.directory, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def wait_for_exit(self, process):
        stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
        self.stderr = stderr.decode()
        return stdout

    def list_temporary_files(self):
        return list(self.temporary_directory.iterdir())

    def run_query(self, query, *flags, env=None, expected_status=0):
        """Returns the result as CSV bytes."""
        process = self.start_query(query, *flags, env=env)
        stdout = self.wait_for_exit(process)
        assert process.returncode == expected_status, self.stderr
        assert not self.list_temporary_files()
        return stdout

    def query_nodes(self, query, *flags, env=None):
        return parse_node_table(self.run_query(query, *flags, env=env))

    def query_error(self, query, *flags):
        self.run_query(query, *flags, expected_status=1)
        return self.stderr[self.stderr.index("error: ") :]


def parse_node_table(csv_bytes):
    """Returns an Arrow table sorted by `node_id`."""
    return pyarrow.csv.read_csv(io.BytesIO(csv_bytes)).sort_by("node_id").combine_chunks()


def write_planted_graph(directory, node_count, feature_count=16, signal=0.2):
    """Writes edges.parquet and features.parquet, and returns each node's label.

    Neither the edges nor the features alone identify the clusters. `signal` is the standard deviation of the cluster
    centroids; that of the noise is 1."""
    rng = np.random.default_rng(0)
    labels, edge_count = np.arange(node_count) % CLUSTER_COUNT, 6 * node_count
    src = rng.integers(node_count, size=edge_count)
    dst_labels = np.where(rng.random(edge_count) < 0.45, labels[src], rng.integers(CLUSTER_COUNT, size=edge_count))
    dst = CLUSTER_COUNT * rng.integers(node_count // CLUSTER_COUNT, size=edge_count) + dst_labels
    pq.write_table(pa.table({"src": src, "dst": dst}), directory / "edges.parquet", row_group_size=edge_count // 4)
    centroids = signal * rng.standard_normal((CLUSTER_COUNT, feature_count), "f4")
    values = centroids[labels] + rng.standard_normal((node_count, feature_count), "f4")
    vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), feature_count)
    features = pa.table({"id": np.arange(node_count), "x": vectors})
    pq.write_table(features, directory / "features.parquet", row_group_size=node_count // 8, use_dictionary=False)
    return labels
