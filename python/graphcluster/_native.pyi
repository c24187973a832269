from collections.abc import Callable
from typing import NoReturn, final

import pyarrow

from ._datafusion import HostTable
from ._reporter import Reporter

VERSION: str
DATAFUSION_VERSION: str

class Error(Exception):
    """A query or a pipeline failed."""

class InvalidPipeline(Error):
    """A pipeline's file or parameters are invalid."""

class CheckFailed(Error):
    """A pipeline's data check failed, so nothing was published."""

@final
class Session:
    def __new__(cls, reporter: Reporter, memory_limit: int | None) -> Session: ...
    def register_path(self, name: str, path: str) -> None: ...
    def register_arrow(self, name: str, table: pyarrow.Table) -> None: ...
    def deregister_table(self, name: str) -> None: ...
    def run_sql(self, script: str, parameters: dict[str, object]) -> pyarrow.Table: ...
    def run_pipeline(self, path: str, params: dict[str, str], date: str | None, force: bool, dry_run: bool) -> str: ...

@final
class ForeignCall:
    def __new__(
        cls, query: str, parameters: dict[str, object], find_table: Callable[[str], HostTable], reporter: Reporter
    ) -> ForeignCall: ...
    def __datafusion_table_provider__(self, session: object) -> object: ...

def export_aggregates() -> list[object]: ...
def list_table_functions() -> list[str]: ...
def run_command(arguments: list[str]) -> NoReturn: ...
def shut_down_runtime() -> None: ...
