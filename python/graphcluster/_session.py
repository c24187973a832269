"""`graphcluster.Session`."""

from __future__ import annotations

import datetime
import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from . import _frames, _native
from ._reporter import Reporter

if TYPE_CHECKING:
    import pyarrow


class Session:
    """Runs SQL and pipelines as the `graphcluster` command does. It is thread-safe.

    `memory_limit` is in bytes, and defaults to all available memory. `progress` enables or disables the
    progress bar, which by default is shown only in terminals and notebooks.
    """

    def __init__(self, *, memory_limit: int | None = None, progress: bool | None = None) -> None:
        if memory_limit is not None and not (isinstance(memory_limit, int) and memory_limit > 0):
            raise ValueError(f"memory_limit must be a number of bytes, as in 4 << 30, but is {memory_limit!r}.")
        self._native = _native.Session(Reporter(progress), memory_limit)

    def register(self, name: str, table: _frames.Table) -> None:
        """Registers a path, a URL or a frame as the table `name`, replacing any existing table of that name."""
        if isinstance(table, str | os.PathLike):
            self._native.register_path(name, os.fspath(table))
        else:
            self._native.register_arrow(name, _frames.convert_to_arrow(name, table))

    def deregister(self, name: str) -> None:
        """Removes the table `name`, if it exists."""
        self._native.deregister_table(name)

    def sql(self, script: str, /, **parameters: object) -> pyarrow.Table:
        """Runs `script` and returns its last statement's rows. Each `$name` is bound to `parameters[name]`."""
        return _frames.cast_view_columns(self._native.run_sql(script, parameters))

    def run_pipeline(
        self,
        path: _frames.Path,
        params: Mapping[str, object] | None = None,
        *,
        date: datetime.date | str | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> dict[str, Any]:
        """Runs a pipeline file as `graphcluster run` does, and returns the run's record."""
        param_strings = {name: str(value) for name, value in (params or {}).items()}
        date_string = None if date is None else str(date)
        return json.loads(self._native.run_pipeline(os.fspath(path), param_strings, date_string, force, dry_run))
