"""`graphcluster.cluster`."""

from typing import Any

from . import _frames, _native, _query
from ._session import Session


def cluster(
    edges: _frames.Table,
    features: _frames.Table | None,
    k: int | None = 8,
    method: str = "r2fgc",
    *,
    memory_limit: int | None = None,
    progress: bool | None = None,
    **options: object,
) -> Any:
    """Returns `node_id`, `cluster_id` and `confidence` for each node.

    `edges` and `features` are paths, URLs or frames; `features` may be None. `method` is "r2fgc",
    "dsagc" or "graph", which selects `k` if it is None. `options` are those of the SQL functions, such
    as `seed` or `previous`. `memory_limit` and `progress` are those of `Session`.

    The result is a Polars or pandas frame if `features` is one, or else if `edges` is. Otherwise it is
    a PyArrow table. Dropped rows, imputed values and selected settings are reported as `Notice` warnings.
    """
    methods = [name.removesuffix("_cluster") for name in _native.list_table_functions() if name.endswith("_cluster")]
    if (name := method.removesuffix("_cluster")) not in methods:
        raise ValueError(f"method must be one of {', '.join(map(repr, methods))}, but is {method!r}.")
    session = Session(memory_limit=memory_limit, progress=progress)

    def register_table(table_name: str, table: Any) -> str:
        session.register(table_name, table)
        return table_name

    arguments: list[object] = [
        register_table("edges", edges),
        None if features is None else register_table("features", features),
        k,
    ]
    if options:
        arguments.append(
            {key: register_table(key, value) if _frames.is_frame(value) else value for key, value in options.items()}
        )
    query, parameters = _query.build_call_query(f"{name}_cluster", arguments)
    return _frames.convert_to_input_type(session.sql(query, **parameters), [features, edges])
