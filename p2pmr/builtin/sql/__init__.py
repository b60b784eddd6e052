"""The task `sql`. Importing this loads neither DuckDB nor Arrow; its methods do."""

import re
from datetime import datetime
from importlib.metadata import version as installed_version
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

import p2pmr
from p2pmr.tables.account import sentences


class SqlArgs(Struct, kw_only=True):
    query: Annotated[str, Meta(description="One SELECT, in DuckDB's dialect.")]
    params: Annotated[
        list[Any] | dict[str, Any] | None, Meta(description="The values for ? and $1, or by name for $name.")
    ] = None
    tables: Annotated[
        dict[str, list[dict[str, Any]] | bytes],
        Meta(description="Small tables by name, each as a list of objects or an Arrow IPC stream."),
    ] = {}
    query_zone: Annotated[str, Meta(description="The time zone of the query and its output.")] = "UTC"
    now: Annotated[
        Annotated[datetime, Meta(tz=True)] | None,
        Meta(description="The value of now(). By default, the median of the peers' clocks."),
    ] = None
    explain: Annotated[bool, Meta(description="Show what would run where.")] = False
    output: Annotated[
        Literal["rows", "text", "arrow"],
        Meta(description="Give the rows as values, as the cells of a printed table, or as Arrow IPC."),
    ] = "rows"

    def __post_init__(self) -> None:
        if word := re.match(r"(?i)\s*EXPLAIN\s+(?!ANALY[SZ]E\b)", self.query):
            self.query, self.explain = self.query[word.end() :], True


class Sql(p2pmr.Task):
    """Run a SELECT over the files and system tables of all the peers. See also `p2pmr sql`."""

    name = "sql"
    # The layout of an aggregate's state may change with DuckDB's version.
    version = f"1-duckdb-{installed_version('duckdb')}"
    Args = SqlArgs
    preload = "p2pmr.builtin.sql.map_reduce:warm_up"

    def survey(self, ctx: p2pmr.Context) -> Any:
        from p2pmr.builtin.sql import pool_schemas

        return pool_schemas.survey(ctx)

    def reduce_survey(self, ctx: p2pmr.Context, acc: Any, value: Any) -> Any:
        from p2pmr.builtin.sql import pool_schemas

        return pool_schemas.merge_surveys(acc, value)

    def map(self, ctx: p2pmr.Context) -> Any:
        from p2pmr.builtin.sql import map_reduce

        return map_reduce.own_part(ctx)

    def reduce(self, ctx: p2pmr.Context, acc: Any, value: Any) -> Any:
        from p2pmr.builtin.sql import map_reduce

        return map_reduce.merge_parts(ctx, acc, value)

    def finish(self, ctx: p2pmr.Context, acc: Any) -> Any:
        from p2pmr.builtin.sql import map_reduce

        return map_reduce.answer(ctx, acc)

    def render(self, value: dict[str, Any]) -> p2pmr.Table:
        note = "\n".join(sentences(value["lines"])) if value["lines"]["read"] else ""
        return p2pmr.Table(value["columns"], value.get("rows", []), note)
