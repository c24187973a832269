"""Reports notices as Python warnings, and progress as a tqdm bar."""

import inspect
import os
import sys
import threading
import warnings
from typing import Any, TypedDict


class Notice(UserWarning):
    """A notice from a SQL function or a pipeline, such as a count of dropped rows or imputed values."""


class Progress(TypedDict):
    description: str
    completed_steps: int
    total_steps: int


class Reporter:
    """The native module calls `report_events` every 100 ms, and once more when a query ends."""

    def __init__(self, progress: bool | None) -> None:
        self._shows_progress = _is_interactive() if progress is None else progress
        self._bar: Any = None
        self._lock = threading.RLock()

    def report_events(self, notices: list[str], progress: Progress | None) -> None:
        with self._lock:
            if self._bar is not None and (progress is None or notices):
                self._bar.close()
                self._bar = None
            for notice in notices:
                warnings.warn(notice, Notice, stacklevel=_get_caller_stack_level())
            if progress is not None and self._shows_progress:
                self._update_bar(**progress)

    def _update_bar(self, description: str, completed_steps: int, total_steps: int) -> None:
        if self._bar is None:
            with warnings.catch_warnings():
                # In a notebook without ipywidgets, tqdm warns as it falls back to a text bar.
                warnings.simplefilter("ignore")
                from tqdm.auto import tqdm
            bar_format = "{desc} {bar} {n}/{total} {elapsed}"
            self._bar = tqdm(desc=description, total=total_steps, leave=False, bar_format=bar_format)
        if (self._bar.desc, self._bar.total) != (description, total_steps):
            self._bar.set_description_str(description, refresh=False)
            self._bar.reset(total_steps)
        self._bar.n = completed_steps
        self._bar.refresh()


def _is_interactive() -> bool:
    is_notebook = "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
    return is_notebook or (sys.stderr is not None and sys.stderr.isatty())


def _get_caller_stack_level() -> int:
    """Returns the `stacklevel`, relative to the calling function, of the first frame outside this package."""
    level, frame = 0, inspect.currentframe()
    while frame is not None and os.path.dirname(frame.f_code.co_filename) == os.path.dirname(__file__):
        level, frame = level + 1, frame.f_back
    return level
