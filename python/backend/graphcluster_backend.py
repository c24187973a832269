"""maturin's build backend, with a libtorch to compile against.

It uses the directory in LIBTORCH if that is set, or else the `torch` package that the wheel depends on.
"""

import importlib.util
import os
import tomllib
from pathlib import Path
from typing import Any

import maturin
from maturin import build_sdist, get_requires_for_build_sdist, prepare_metadata_for_build_wheel

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    dependencies = tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]
    requirements = maturin.get_requires_for_build_wheel(config_settings)
    if os.environ.get("LIBTORCH"):
        return requirements
    return [*requirements, *(dependency for dependency in dependencies if dependency.startswith("torch=="))]


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    if not os.environ.get("LIBTORCH"):
        torch_spec = importlib.util.find_spec("torch")
        if torch_spec is None or torch_spec.origin is None:
            raise SystemExit(
                "Building graphcluster requires libtorch: install torch, or set LIBTORCH to its directory."
            )
        os.environ["LIBTORCH"] = str(Path(torch_spec.origin).parent)
    return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
