"""The package's interaction with its process: torch, threads, signals, forks, terminals and notebooks."""

import fcntl
import os
import pty
import signal
import struct
import subprocess
import sys
import termios
import textwrap

import pytest
from jupyter_client.manager import start_new_kernel

import graphcluster

CLUSTER_CALL = "graphcluster.cluster('payments.parquet', 'customers.parquet', seed=3, epochs=10)"
ENDLESS_CALL = "graphcluster.cluster('payments.parquet', 'customers.parquet', epochs=100000)"
ENDLESS_DATAFUSION_CALL = """
import datafusion
context = datafusion.SessionContext()
graphcluster.register(context)
context.register_parquet('edges', 'payments.parquet')
context.sql("SELECT * FROM r2fgc_cluster('edges', NULL, 4, {'epochs': 100000})").collect()"""
AUTOGRAD_CHECK = "x = torch.ones(2, requires_grad=True); (3 * x).sum().backward(); assert x.grad.tolist() == [3, 3]"


@pytest.mark.parametrize(
    "statements",
    [
        ["import torch", AUTOGRAD_CHECK, "import graphcluster"],
        ["import graphcluster", CLUSTER_CALL, "import torch", AUTOGRAD_CHECK],
    ],
    ids=["torch first", "torch last"],
)
def test_import_order_with_torch(demo, run_python, statements):
    result = run_python("\n".join([*statements, f"print({CLUSTER_CALL}.to_pydict())", AUTOGRAD_CHECK]))
    assert (result.returncode, result.stdout) == (0, f"{demo.expected_rows}\n"), result.stderr


def test_import_loads_no_large_library(run_python):
    result = run_python("import graphcluster, sys; print({'torch', 'pyarrow', 'pandas', 'tqdm'} & set(sys.modules))")
    assert result.stdout == "set()\n", result.stderr


def test_missing_or_incompatible_torch_raises_import_error(run_python, work_directory):
    missing = run_python("import sys; sys.modules['torch'] = None; import graphcluster")
    assert "ImportError: graphcluster requires torch 2.11, which is not installed" in missing.stderr
    (work_directory / "torch").mkdir()
    (work_directory / "torch/__init__.py").touch()
    (work_directory / "torch/version.py").write_text("__version__ = '2.1.0+cpu'")
    assert (
        "is torch 2.1.0+cpu. Install it with: pip install 'torch==2.11.*'" in run_python("import graphcluster").stderr
    )


@pytest.mark.parametrize("call", [ENDLESS_CALL, ENDLESS_DATAFUSION_CALL], ids=["cluster", "datafusion"])
def test_training_releases_gil_and_stops_on_sigint(run_python, call):
    result = run_python(f"""
import graphcluster, os, signal, threading, time, warnings
signal.signal(signal.SIGINT, signal.default_int_handler)
started = threading.Event()
warnings.showwarning = lambda *notice: started.set()

def send_sigint():
    started.wait()
    # Each sleep ends only when this thread reacquires the GIL.
    for _ in range(100):
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)

def is_idle():
    before = time.process_time()
    time.sleep(0.5)
    return time.process_time() - before < 0.02

threading.Thread(target=send_sigint, daemon=True).start()
try:
{textwrap.indent(call, "    ")}
except KeyboardInterrupt:
    print(any(is_idle() for _ in range(60)), {CLUSTER_CALL}.num_rows)
""")
    assert (result.returncode, result.stdout) == (0, "True 2000\n"), result.stderr


def read_until(terminal, expected):
    output = b""
    while expected not in output:
        output += os.read(terminal, 4096)


@pytest.mark.parametrize(
    ("arguments", "expected_status"),
    [
        (["-c", f"import graphcluster; {ENDLESS_CALL}"], -signal.SIGINT),
        (["-m", "graphcluster", "sql", "FROM r2fgc_cluster('payments.parquet', NULL, 4, epochs => 100000)"], 130),
    ],
    ids=["cluster", "command"],
)
def test_terminal_shows_progress_and_sigint_exits(work_directory, arguments, expected_status):
    terminal, child_terminal = pty.openpty()
    fcntl.ioctl(child_terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 100, 0, 0))
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=work_directory,
        stderr=child_terminal,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: (signal.signal(signal.SIGINT, signal.SIG_DFL), signal.alarm(120)),
    )
    os.close(child_terminal)
    try:
        read_until(terminal, b"/100000")
        process.send_signal(signal.SIGINT)
        read_until(terminal, b"nterrupt")
        assert process.wait(60) == expected_status
    finally:
        process.kill()
        os.close(terminal)


def test_progress_is_shown_in_notebook_but_not_in_pipe(run_python, work_directory):
    code = "import graphcluster; graphcluster.cluster('payments.parquet', 'customers.parquet', epochs=77)"
    piped = run_python(code)
    assert piped.returncode == 0 and "/77" not in piped.stderr

    output = []
    kernel, client = start_new_kernel(cwd=work_directory)
    try:
        reply = client.execute_interactive(
            code, timeout=300, output_hook=lambda message: output.append(message["content"])
        )
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok"
    assert "/77" in str(output)


def test_fork_fails_only_after_first_session(run_python):
    result = run_python("""
import graphcluster, os

def query_in_child_process():
    if os.fork() == 0:
        try:
            print(graphcluster.Session().sql("SELECT sum(value) AS s FROM range(4)")["s"][0], flush=True)
        except graphcluster.Error as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()

query_in_child_process()
graphcluster.Session().sql("SELECT 1")
query_in_child_process()
""")
    assert result.stdout.startswith("6\nthis process was forked after"), result.stderr


def test_module_entry_point_exit_statuses():
    def run_module(*arguments):
        return subprocess.run([sys.executable, "-m", "graphcluster", *arguments], capture_output=True, text=True)

    assert run_module("--version").stdout == f"graphcluster {graphcluster.__version__}\n"
    assert [run_module("sql", query).returncode for query in ["SELECT 1", "SELECT missing", "--missing"]] == [0, 1, 2]
