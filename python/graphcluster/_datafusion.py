"""Registers the SQL functions in a session of the `datafusion` package (the host)."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from . import _native, _query
from ._reporter import Reporter

if TYPE_CHECKING:
    import datafusion

_call_counter = itertools.count(1)


def register(context: datafusion.SessionContext, *, progress: bool | None = None) -> None:
    """Adds the table functions and the aggregates to `context`.

    In that context, a table argument is the quoted name of a table or view in the context's catalog, and options
    are one struct: `r2fgc_cluster('edges', 'features', 8, {'seed': 1})`. `progress` is that of `Session`.
    """
    import datafusion

    # The two copies of DataFusion exchange C structs, whose layout changes with the major version.
    major_version = _native.DATAFUSION_VERSION.split(".")[0]
    if datafusion.__version__.split(".")[0] != major_version:
        raise _native.Error(
            f"graphcluster requires datafusion {major_version}, but {datafusion.__version__} is installed. "
            f"Install it with: pip install 'datafusion=={major_version}.*'"
        )
    if not isinstance(context, datafusion.SessionContext):
        raise TypeError(f"context must be a datafusion.SessionContext, but is a {type(context)}.")
    for name in _native.list_table_functions():
        context.register_udtf(datafusion.TableFunction(name, _TableFunction(name, progress), with_session=True))
    for capsule in _native.export_aggregates():
        context.register_udaf(datafusion.AggregateUDF.from_pycapsule(capsule))


class HostTable:
    """A table that the host scans, through its own object stores, on behalf of the native module."""

    def __init__(self, session: datafusion.SessionContext, name: str) -> None:
        try:
            self._frame = session.table(name)
        except KeyError as error:
            raise _native.Error(f"this context has no table or view named '{name}'. Register it first.") from error
        self.schema = self._frame.schema()

    def open_partitions(self, columns: list[str]) -> list[Iterator[object]]:
        """Starts a scan of `columns`, and returns an iterator of batches for each partition."""
        import datafusion

        expressions = [datafusion.col('"' + column.replace('"', '""') + '"') for column in columns]
        partitions = self._frame.select(*expressions).execute_stream_partitioned()
        return [(batch.to_pyarrow() for batch in partition) for partition in partitions]


class _TableFunction:
    def __init__(self, name: str, progress: bool | None) -> None:
        self._name = name
        self._progress = progress

    def __call__(self, *arguments: Any, session: datafusion.SessionContext) -> datafusion.DataFrame:
        query, parameters = _query.build_call_query(
            self._name, [self._get_literal_value(argument) for argument in arguments]
        )
        host_query = self._find_host_query()

        def find_table(name: str) -> HostTable:
            self._reject_cte(host_query, name)
            return HostTable(session, name)

        call = _native.ForeignCall(query, parameters, find_table, Reporter(self._progress))
        # The host is planning on this thread, and is not reentrant.
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(self._create_scan, call).result()

    def _find_host_query(self) -> str:
        """Returns the SQL that the host is planning on this thread, which it does not pass to a table function."""
        import datafusion

        frame = inspect.currentframe()
        while frame is not None:
            if frame.f_code.co_name == "sql" and isinstance(frame.f_locals.get("self"), datafusion.SessionContext):
                return frame.f_locals["query"]
            frame = frame.f_back
        raise _native.Error(f"{self._name}: in this context, it can be called only through SessionContext.sql.")

    def _reject_cte(self, host_query: str, table_name: str) -> None:
        """The host's catalog lacks the query's CTEs, and may have another table of the same name."""
        has_with_clause = re.search(r"\bwith\b", host_query, re.IGNORECASE)
        if has_with_clause and _native.is_cte_in_scope(host_query, self._name, table_name):
            raise _native.Error(
                f"{self._name}: '{table_name}' is a CTE, which this context cannot pass to a table function. "
                "Create a view instead, or rename the CTE to read the table of that name."
            )

    def _get_literal_value(self, argument: Any) -> object:
        if argument.variant_name() != "Literal":
            raise _native.Error(
                f"{self._name}: this context supports only literal arguments. "
                "Create a view for a subquery, and quote its name."
            )
        return argument.python_value().as_py(maps_as_pydicts="strict")

    def _create_scan(self, call: _native.ForeignCall) -> datafusion.DataFrame:
        """Registers `call` under a unique name, since DataFusion treats scans of the same table name as equal."""
        import datafusion

        name = f"{self._name}_{next(_call_counter)}"
        temporary_context = datafusion.SessionContext()
        temporary_context.register_table(name, call)
        return temporary_context.table(name)
