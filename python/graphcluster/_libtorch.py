"""Loads the libtorch of the installed `torch` package, without importing it, which takes seconds."""

import contextlib
import ctypes
import importlib.util
import os
import runpy

TORCH_SERIES = "2.11"
INSTALL_HINT = f"Install it with: pip install 'torch=={TORCH_SERIES}.*'"


def load_libtorch() -> None:
    """Must run before the native module is imported: the dynamic linker then resolves libtorch to this copy."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise ImportError(f"graphcluster requires torch {TORCH_SERIES}, which is not installed. {INSTALL_HINT}")
    torch_directory = os.path.dirname(spec.origin)
    # As in the CLI, allocate large tensors on transparent huge pages, which avoids most page faults on large graphs.
    if os.path.exists("/sys/kernel/mm/transparent_hugepage"):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # By default an idle OpenMP thread spins for milliseconds, which starves the thread that it waits for. On
    # oversubscribed cores, that slows training severalfold.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    try:
        version = runpy.run_path(os.path.join(torch_directory, "version.py"))["__version__"]
        if not version.startswith(f"{TORCH_SERIES}."):
            raise ImportError(
                f"graphcluster requires torch {TORCH_SERIES}, but {torch_directory} is torch {version}. {INSTALL_HINT}"
            )
        ctypes.CDLL(os.path.join(torch_directory, "lib", "libtorch_cpu.so"))
    except OSError as error:
        raise ImportError(
            f"graphcluster cannot load the torch in {torch_directory}: {error}. {INSTALL_HINT}"
        ) from error
    # libtorch detects CUDA only once, also for a later `import torch`. Loading fails without a driver or in a
    # CPU-only build; `graphcluster doctor` reports the reason.
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        ctypes.CDLL(os.path.join(torch_directory, "lib", "libtorch_cuda.so"))
