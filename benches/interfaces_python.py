"""Times one fit through one Python interface, for interfaces.py. Arguments: INTERFACE DIRECTORY FUNCTION K."""

import importlib
import json
import sys
import time
from typing import Any

import pyarrow.parquet
from harness import INPUT_TABLES

import graphcluster


def cluster_in_datafusion(datafusion: Any, paths: list[str], function: str, k: int) -> Any:
    context = datafusion.SessionContext()
    graphcluster.register(context)
    for name, path in zip(INPUT_TABLES, paths, strict=True):
        context.register_parquet(name, path)
    return context.sql(f"SELECT * FROM {function}('edges', 'features', {k})").to_arrow_table()


def main() -> None:
    interface, directory, function, k = sys.argv[1:]
    inputs: list[Any] = [f"{directory}/{name}.parquet" for name in INPUT_TABLES]
    library = pyarrow.parquet if interface in ("paths", "pyarrow") else importlib.import_module(interface)
    if interface == "pyarrow":
        inputs = [library.read_table(path) for path in inputs]
    elif interface in ("polars", "pandas", "duckdb"):
        inputs = [library.read_parquet(path) for path in inputs]
    start_time = time.perf_counter()
    if interface == "datafusion":
        clusters = cluster_in_datafusion(library, inputs, function, int(k))
    else:
        clusters = graphcluster.cluster(inputs[0], inputs[1], int(k), function)
    print(json.dumps({"seconds": time.perf_counter() - start_time, "row_count": len(clusters)}))


if __name__ == "__main__":
    main()
