#!/usr/bin/env python3
"""Compare in-memory, out-of-core and distributed execution: accuracy, memory, CPU time and bytes written.

Needs Linux. The Ballista cluster is a scheduler and two single-threaded executors on the loopback interface.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import INPUT_TABLES, METHODS, Dataset, create_parser, find_datasets, print_table, quote_path

FUNCTIONS = [*METHODS, "cluster_predict"]
MODES = ["memory", "disk", "cluster"]
EXECUTOR_NAMES = ["executor-0", "executor-1"]
HEADER = ["function", "mode", "accuracy", "agreement", "CPU s", "written GiB", "peak GiB", "notes"]

# These patterns match the product's log lines and notices.
SERVER_URL_PATTERN = r"listens at (\S+?)[.,]\s"
FINISHED_TASK_PATTERN = r": \d+ rows"
NOTE_PATTERN = r"sample: [\d,]+(?= of)|batch_size to [\d,]*\d|\d+ hops?(?= over)|\d+ iterations?|\d+ plans"


@dataclass
class ResourceUsage:
    cpu_seconds: float
    written_bytes: int
    peak_gib: float


def wait_for_usage(process: subprocess.Popen[bytes]) -> ResourceUsage:
    """Waits for `process` to exit, sets its `returncode`, and returns its resource usage."""
    # WNOWAIT leaves the process a zombie, so that /proc/PID/io can still be read.
    exit_info = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    process.returncode = exit_info.si_status if exit_info else 1
    [written_bytes] = re.findall(r"wchar: (\d+)", Path(f"/proc/{process.pid}/io").read_text())
    _, _, usage = os.wait4(process.pid, 0)
    return ResourceUsage(usage.ru_utime + usage.ru_stime, int(written_bytes), usage.ru_maxrss / 2**20)


@contextmanager
def start_cluster(binary: str, directory: Path, limit_flags: list[str], usages: list[ResourceUsage]) -> Iterator[str]:
    """Yields the scheduler's URL. On exit, appends the scheduler's usage and then each executor's to `usages`."""
    servers = []

    def start_server(name: str, *flags: str) -> str:
        log_path = directory / f"{name}.log"
        with log_path.open("w") as log:
            servers.append(subprocess.Popen([binary, "ballista", *flags], stderr=log))
        while not (url_match := re.search(SERVER_URL_PATTERN, log_path.read_text())):
            if servers[-1].poll() is not None:
                sys.exit(log_path.read_text())
            time.sleep(0.1)
        return url_match[1]

    try:
        scheduler_url = start_server("scheduler", "scheduler", "--port", "0")
        executor_flags = ["--scheduler", scheduler_url, "--threads", "1", "--work-dir", str(directory), *limit_flags]
        for name in EXECUTOR_NAMES:
            start_server(name, "executor", *executor_flags)
        yield scheduler_url
    finally:
        for server in servers:
            server.kill()
            usages.append(wait_for_usage(server))


def measure_call(dataset: Dataset, call: str, mode: str, limit_flags: list[str], output_path: Path) -> list[str]:
    """Runs `call` in `mode`, and returns the last four columns of `HEADER`."""
    usages: list[ResourceUsage] = []

    def run_client(*flags: str) -> str:
        """Returns the client's stderr."""
        command = [dataset.binary, "sql", "--output", str(output_path), *flags, f"SELECT * FROM {call}"]
        with tempfile.TemporaryFile("w+") as log:
            process = subprocess.Popen(command, stderr=log)
            usages.append(wait_for_usage(process))
            log.seek(0)
            return log.read() if process.returncode == 0 else sys.exit(log.read())

    notes = []
    if mode == "cluster":
        with tempfile.TemporaryDirectory() as directory:
            with start_cluster(dataset.binary, Path(directory), limit_flags, usages) as scheduler_url:
                notices = run_client("--ballista", scheduler_url, *limit_flags)
            executor_logs = [Path(directory, f"{name}.log").read_text() for name in EXECUTOR_NAMES]
        task_counts = [len(re.findall(FINISHED_TASK_PATTERN, log)) for log in executor_logs]
        notes.append(f"{' + '.join(map(str, task_counts))} tasks")
    else:
        notices = run_client(*(limit_flags if mode == "disk" else []))
    notes += re.findall(NOTE_PATTERN, notices)
    return [
        f"{sum(usage.cpu_seconds for usage in usages):.0f}",
        f"{sum(usage.written_bytes for usage in usages) / 2**30:.1f}",
        " / ".join(f"{usage.peak_gib:.2f}" for usage in usages),
        ", ".join(notes),
    ]


def score_output(dataset: Dataset, function: str, output_path: Path, reference_path: Path) -> list[str]:
    """Returns the accuracy of the clusters in `output_path`, and their agreement with those in `reference_path`."""
    # Two fits may permute the cluster ids; two predictions from one model must not.
    if function == "cluster_predict":
        agreement_sql = "avg((a.cluster_id = b.cluster_id)::INT)"
    else:
        agreement_sql = "cluster_accuracy(b.cluster_id, a.cluster_id)"
    [scores] = dataset.run_sql(
        f"SELECT cluster_accuracy(label, a.cluster_id) AS accuracy, {agreement_sql} AS agreement, "
        "count(*) = (SELECT count(*) FROM labels) AS is_complete FROM labels "
        f"JOIN {quote_path(output_path)} a USING (node_id) JOIN {quote_path(reference_path)} b USING (node_id)"
    ).rows
    if not scores["is_complete"]:
        sys.exit(f"{function} did not return one row per node in {output_path.name}: {json.dumps(scores)}")
    return [f"{100 * scores['accuracy']:.1f}", f"{100 * scores['agreement']:.4f}"]


def measure_dataset(
    dataset: Dataset, functions: list[str], modes: list[str], limit_flags: list[str]
) -> Iterator[list[str]]:
    tables = ", ".join(quote_path(dataset.get_table_path(name)) for name in INPUT_TABLES)
    k = dataset.count_classes()
    with tempfile.TemporaryDirectory() as directory:
        model = quote_path(Path(directory, "model"))
        output_paths = {mode: Path(directory, f"{mode}.parquet") for mode in modes}
        if "cluster_predict" in functions:
            dataset.run_sql(f"SELECT count(*) FROM graph_cluster({tables}, {k}, save_model => {model})")
        for function in functions:
            call = f"{function}({model}, {tables})" if function == "cluster_predict" else f"{function}({tables}, {k})"
            for mode in modes:
                costs = measure_call(dataset, call, mode, limit_flags, output_paths[mode])
                scores = score_output(dataset, function, output_paths[mode], output_paths[modes[0]])
                yield [function, mode, *scores, *costs]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--functions", type=lambda text: text.split(","), default=FUNCTIONS)
    parser.add_argument(
        "--modes", type=lambda text: text.split(","), default=MODES, help="agreement is measured against the first"
    )
    parser.add_argument("--memory-limit", help="applies to each process in the modes 'disk' and 'cluster'")
    arguments = parser.parse_args()
    for name, choices in {"modes": MODES, "functions": FUNCTIONS}.items():
        if unknown_values := sorted(set(getattr(arguments, name)) - set(choices)):
            parser.error(f"unknown --{name} {', '.join(unknown_values)}: choose from {', '.join(choices)}")
    if "disk" in arguments.modes and not arguments.memory_limit:
        parser.error("mode 'disk' requires a --memory-limit below the size of the graph")
    limit_flags = ["--memory-limit", arguments.memory_limit] if arguments.memory_limit else []
    for dataset in find_datasets(arguments):
        print(f"{dataset.name}; peak memory is listed as client / scheduler / executors\n")
        print_table(HEADER, measure_dataset(dataset, arguments.functions, arguments.modes, limit_flags))


if __name__ == "__main__":
    main()
