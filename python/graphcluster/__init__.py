"""Cluster the nodes of a graph by their edges and their features together.

`cluster` takes two frames or paths, `Session` runs SQL and pipelines, and `register` adds the SQL
functions to a `datafusion.SessionContext`.
"""

from . import _libtorch

_libtorch.load_libtorch()

import atexit

from . import _native
from ._cluster import cluster
from ._datafusion import register
from ._native import CheckFailed, Error, InvalidPipeline
from ._reporter import Notice
from ._session import Session

__all__ = ["CheckFailed", "Error", "InvalidPipeline", "Notice", "Session", "cluster", "register"]
__version__ = _native.VERSION

atexit.register(_native.shut_down_runtime)
