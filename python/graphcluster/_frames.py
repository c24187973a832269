"""Converts data frames to and from Arrow, without importing Polars or pandas unless the caller already has."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import pyarrow


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class ArrowBatch(Protocol):
    def __arrow_c_array__(self, requested_schema: Any = None) -> object: ...


class LazyFrame(Protocol):
    def collect(self) -> object: ...


Path = str | os.PathLike[str]
Table = Path | ArrowStream | ArrowBatch | LazyFrame


def is_frame(value: object) -> bool:
    exports_arrow = hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
    is_series = _is_instance(value, "polars", "Series") or _is_instance(value, "pandas", "Series")
    return (
        (exports_arrow and not is_series)
        or _is_instance(value, "polars", "LazyFrame")
        or _is_instance(value, "pandas", "DataFrame")
    )


def convert_to_arrow(name: str, frame: Any) -> pyarrow.Table:
    import pyarrow

    if not is_frame(frame):
        raise TypeError(f"'{name}' must be a path, a URL or a frame that exports Arrow, but is a {type(frame)}.")
    if _is_instance(frame, "polars", "LazyFrame"):
        frame = frame.collect()
    if _is_instance(frame, "pandas", "DataFrame"):
        return pyarrow.Table.from_pandas(_normalize_pandas_frame(frame), preserve_index=False)
    if _is_instance(frame, "polars", "DataFrame"):
        for column, dtype in frame.schema.items():
            if str(dtype) in ("Int128", "UInt128"):
                raise TypeError(f"column '{column}' of '{name}' is {dtype}, which Arrow does not support. Cast it.")
        # Polars' `__arrow_c_stream__` would first rechunk, which copies each column.
        return frame.to_arrow(compat_level=sys.modules["polars"].CompatLevel.newest())
    if not hasattr(frame, "__arrow_c_stream__"):
        return pyarrow.table(frame)
    stream = pyarrow.RecordBatchReader.from_stream(frame)
    # Unlike read_all, a Python loop raises KeyboardInterrupt between batches.
    return pyarrow.Table.from_batches([batch for batch in stream], stream.schema)


def _normalize_pandas_frame(frame: Any) -> Any:
    # A named index may hold the node ids. An unnamed index holds row numbers, which must not become a feature.
    named_levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = frame.reset_index(named_levels) if named_levels else frame.copy(deep=False)
    # The intervals of `pandas.cut` would convert to Arrow structs, which are not read as categories.
    for column, dtype in frame.dtypes.items():
        if _is_instance(getattr(dtype, "categories", None), "pandas", "IntervalIndex"):
            frame[column] = frame[column].cat.rename_categories(str)
        elif _is_instance(dtype, "pandas", "SparseDtype"):
            frame[column] = frame[column].sparse.to_dense()
        elif str(dtype) == "object" and (key_type := _infer_map_key_type(frame[column])) is not None:
            frame[column] = _convert_to_map_array(frame[column], key_type)
    return frame


def _infer_map_key_type(column: Any) -> pyarrow.DataType | None:
    """pandas represents an Arrow map as a list of pairs, from which PyArrow cannot infer the map type."""
    import pyarrow

    for value in column.dropna():
        match value:
            case list([tuple([str() | int() as key, int() | float() | None]), *_]):
                return pyarrow.string() if isinstance(key, str) else pyarrow.int64()
            case list([]):
                continue
        break
    return None


def _convert_to_map_array(column: Any, key_type: pyarrow.DataType) -> Any:
    import pyarrow

    maps = pyarrow.array(column, pyarrow.map_(key_type, pyarrow.float64()))
    return sys.modules["pandas"].arrays.ArrowExtensionArray(maps)


def cast_view_columns(rows: pyarrow.Table) -> pyarrow.Table:
    """Casts string and binary view columns to their large types, because PyArrow cannot sort or join view types."""
    import pyarrow

    target_types = {pyarrow.string_view().id: pyarrow.large_string(), pyarrow.binary_view().id: pyarrow.large_binary()}
    for index, field in enumerate(rows.schema):
        if field.type.id in target_types:
            rows = rows.set_column(index, field.name, rows[index].cast(target_types[field.type.id]))
    return rows


def convert_to_input_type(rows: pyarrow.Table, inputs: list[object]) -> Any:
    """Converts `rows` to the type of the first Polars or pandas frame in `inputs`, if there is one."""
    for frame in inputs:
        if _is_instance(frame, "polars", "DataFrame"):
            return sys.modules["polars"].DataFrame(rows)
        if _is_instance(frame, "polars", "LazyFrame"):
            return sys.modules["polars"].DataFrame(rows).lazy()
        if _is_instance(frame, "pandas", "DataFrame"):
            return rows.to_pandas()
    return rows


def _is_instance(value: object, module_name: str, class_name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))
