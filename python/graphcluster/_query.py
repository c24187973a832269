"""Builds the parameterized query that calls a table function."""

from collections.abc import Sequence


def build_call_query(function: str, arguments: Sequence[object]) -> tuple[str, dict[str, object]]:
    """Returns the query and its parameters. `function` is interpolated into the SQL, so it must be a trusted name."""
    parameters = {f"argument_{index}": value for index, value in enumerate(arguments, 1)}
    return f"SELECT * FROM {function}({', '.join(f'${name}' for name in parameters)})", parameters
