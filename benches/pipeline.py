"""Print the time of a pipeline from S3 to Delta, compared with the same query alone on local files.

The AWS_* environment variables set the endpoint and credentials. Each dataset is first copied under --s3-url.
"""

import json
import os
import statistics
import tempfile
import uuid
from pathlib import Path

import pyarrow.fs
from harness import INPUT_TABLES, Dataset, create_parser, find_datasets, measure_process, print_table

SIZE_CHECK_SQL = "SELECT cluster_id FROM segments GROUP BY 1 HAVING count(*) > 0.8 * (SELECT count(*) FROM segments)"


def measure_method(dataset: Dataset, method: str, s3_url: str, repeat_count: int, directory: Path) -> list[object]:
    prefix = f"{s3_url.rstrip('/')}/{uuid.uuid4().hex}"
    filesystem = pyarrow.fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"])
    sources = {name: {"path": f"{prefix}/{name}.parquet"} for name in INPUT_TABLES}
    for name, source in sources.items():
        destination = source["path"].removeprefix("s3://")
        pyarrow.fs.copy_files(str(dataset.get_table_path(name)), destination, destination_filesystem=filesystem)
    call = f"{method}('edges', 'features', {dataset.count_classes()})"
    sink = {"from": "segments", "path": f"{prefix}/segments", "format": "delta", "mode": "replace_partition"}
    pipeline = {
        "version": 1,
        "name": "benchmark",
        "history": f"{prefix}/history",
        "sources": sources,
        "steps": [{"name": "segments", "sql": f"SELECT *, $run_date AS day FROM {call}"}],
        "checks": [{"name": "no_giant_segment", "sql": SIZE_CHECK_SQL}],
        "sinks": [{**sink, "partition": {"day": "${run_date}"}}],
    }
    pipeline_path = directory / "job.yaml"
    pipeline_path.write_text(json.dumps(pipeline))
    pipeline_command = [dataset.binary, "run", str(pipeline_path), "--force", "--log-format", "json"]

    # Interleave the runs, so that changes in machine load affect both equally.
    query_runs, pipeline_runs = [], []
    for _ in range(repeat_count):
        query_runs.append(dataset.run_sql(f"SELECT * FROM {call}", "--output", str(directory / "clusters.parquet")))
        pipeline_runs.append(measure_process(pipeline_command))
    medians = [statistics.median(run.seconds for run in runs) for runs in (query_runs, pipeline_runs)]
    peaks = [max(run.peak_gib for run in runs) for runs in (query_runs, pipeline_runs)]
    cells = [f"{seconds:.2f} s, {peak_gib:.2f} GiB" for seconds, peak_gib in zip(medians, peaks, strict=True)]
    return [dataset.name, method, *cells, f"{medians[1] / medians[0]:.2f}"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--s3-url", required=True, help="writable s3:// prefix")
    parser.add_argument("--methods", nargs="+", default=["graph_cluster", "r2fgc_cluster"])
    parser.add_argument("--repeats", type=int, default=3, help="number of runs; the median is reported")
    arguments = parser.parse_args()
    datasets = find_datasets(arguments)
    with tempfile.TemporaryDirectory() as directory:
        rows = (
            measure_method(dataset, method, arguments.s3_url, arguments.repeats, Path(directory))
            for dataset in datasets
            for method in arguments.methods
        )
        print_table(["graph", "function", "query alone", "pipeline", "ratio"], rows)


if __name__ == "__main__":
    main()
