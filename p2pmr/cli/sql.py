"""`p2pmr sql`."""

import itertools
import re
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from p2pmr.cli.query_options import QueryOptions, query_options
from p2pmr.errors import BadInput, Error, Refused

if TYPE_CHECKING:
    from p2pmr.queries.client import Client
    from p2pmr.queries.result import Result

HAS_ROWS, CANNOT_TELL = 1, 3
"""The exit statuses of --fail-if-rows, which are those of a Nagios check's "warning" and "unknown"."""
_FORMATS = ("table", "csv", "jsonl", "parquet")
_FORMAT_BY_SUFFIX = {
    ".txt": "table",
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}


class _Sql(click.Command):
    """A command whose query may begin with a comment, which click would take for an option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [" " * bool(re.match(r"--[^=\n]*\n|-- ", arg)) + arg for arg in args])


@click.command(cls=_Sql)
@query_options()
@click.option("-f", "--file", metavar="FILE", help="Read the query from this file, or with - from stdin.")
@click.option(
    "--param",
    "params",
    metavar="[NAME=]VALUE",
    multiple=True,
    help="The value of $NAME, or of the next ?. Repeats.",
)
@click.option(
    "--with", "tables", metavar="NAME=FILE", multiple=True, help="Send a small table of yours along. Repeats."
)
@click.option("--query-zone", metavar="ZONE", help="Of the query and its output. [default: this machine's]")
@click.option(
    "--format", "kind", type=click.Choice(_FORMATS), help="[default: table, or by the suffix of -o]"
)
@click.option("-o", "--output", "path", type=Path, metavar="FILE", help="Write it whole or not at all.")
@click.option("--chart", is_flag=True, help="Draw the numbers against the first column.")
@click.option("--explain", is_flag=True, help="Show what would run on the peers, the relays and the entry.")
@click.option("--watch", type=click.FloatRange(0.1, 1e6), metavar="SECONDS", help="Repeat until Ctrl-C.")
@click.option("--fail-if-rows", is_flag=True, help="Exit with 1 for rows, and 3 for an incomplete answer.")
@click.option("--list-tables", is_flag=True, help="List the tables and their columns, and ask no peer.")
@click.option("--trace", is_flag=True, help="Also show the query's tree, with a time for each peer.")
@click.argument("query", required=False)
def sql(opts: QueryOptions, list_tables: bool, watch: float | None, **given: Any) -> int:
    """Run one SELECT over the files and system tables of all the peers, as if they were one database.

    \b
    p2pmr sql "SELECT peer, count(*) FROM access_log('access.log*') WHERE status >= 500 GROUP BY peer"
    p2pmr sql "DESCRIBE SELECT * FROM 'orders.csv'"
    """
    from p2pmr.cli import output, sql_inputs

    if list_tables:
        from p2pmr.tables.sql.listing import known_tables

        listed = [{"table": each.call, "columns": each.columns_text()} for each in known_tables()]
        output.show_records(listed, opts.as_json)
        return 0
    if given["fail_if_rows"] and (watch or given["explain"]):
        raise BadInput("--fail-if-rows goes with neither --watch nor --explain")
    asking = _Asking(
        opts,
        sql_inputs.query_text(given["query"], given["file"]),
        sql_inputs.parameters(given["params"]),
        {
            "tables": sql_inputs.tables(given["tables"]),
            "query_zone": given["query_zone"],
            "explain": given["explain"],
        },
        _kind(opts.as_json, given["kind"], given["chart"], given["explain"], given["path"]),
        given["path"],
        given["trace"],
    )
    try:
        with opts.client() as client:
            if opts.dry_run:
                return opts.show_who_would_run(client, "sql")
            if watch:
                return _watch(asking, client, watch)
            result = asking.run(client)
        has_rows = asking.show(result, quiet_if_empty=given["fail_if_rows"])
    except Error as error:
        if given["fail_if_rows"] and error.exit_status == HAS_ROWS:
            error.exit_status = CANNOT_TELL
        raise
    if given["fail_if_rows"]:
        return HAS_ROWS * has_rows if result.complete else CANNOT_TELL
    return int(not result.complete)


@dataclass(frozen=True)
class _Asking:
    """A query, and how to show its answer."""

    opts: QueryOptions
    query: str
    params: Any
    options: Any
    kind: str
    """One of the formats, or "json", "chart" or "plan"."""
    path: Path | None
    trace: bool

    def run(self, client: "Client", on_signal: Callable[[], None] | None = None) -> "Result":
        from p2pmr.queries.client import sql

        argument, _ = sql.split(self.query, self.params, self.options)
        if self.kind in ("json", "plan"):
            argument["output"] = "rows"
        elif self.kind == "table" and not self.path:  # which spares this process Arrow and DuckDB
            argument["output"] = "text"
        else:  # Arrow is imported while this thread waits for the answer
            threading.Thread(target=import_module, args=["p2pmr.cli.table_output"]).start()
        return self.opts.run(client, "sql", argument, on_signal, trace=self.trace)

    def show(self, result: "Result", quiet_if_empty: bool = False) -> bool:
        """Print the answer, and to stderr the account of lines and peers. Return whether it has rows."""
        from p2pmr.cli import output
        from p2pmr.tables.account import sentences

        value = result.value
        if self.kind == "json":
            output.show_result(result, as_json=True)
            return bool(value and value["rows"])
        has_rows = value is not None and self._show_rows(value, quiet_if_empty)
        if quiet_if_empty and result.complete and not (has_rows or value["lines"]["unusable"] or self.trace):
            return False  # cron mails any output
        if value and value["lines"]["read"]:
            output.say("\n".join(sentences(value["lines"])), err=True)
        output.show_peers(result)
        return has_rows

    def _show_rows(self, value: dict[str, Any], quiet_if_empty: bool) -> bool:
        from p2pmr.cli import output

        if self.kind == "plan":
            output.say("\n".join(line for (line,) in value["rows"]))
        elif "rows" in value:
            if value["rows"] or not quiet_if_empty:
                output.say(output.table_text(value["columns"], value["rows"], set(value["numeric"])))
        else:
            from p2pmr.cli.table_output import write_table
            from p2pmr.tables import ipc

            table = ipc.table_from(value["arrow"])
            if len(table) or self.path or not quiet_if_empty:
                write_table(table, self.kind, self.path)
            return bool(len(table))
        return bool(value["rows"])


def _kind(as_json: bool, kind: str | None, chart: bool, explain: bool, path: Path | None) -> str:
    """Return how to show the answer. It raises now for what would otherwise fail after the query."""
    if as_json + bool(kind) + chart > 1 or (explain and (kind or chart)):
        raise BadInput("give only one of --json, --format and --chart, and with --explain only --json")
    if path and (as_json or explain):
        raise BadInput("-o writes rows, so it goes with neither --json nor --explain; redirect the output")
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise BadInput(f"cannot write {path}: {'it is a folder' if path.is_dir() else 'no such folder'}")
    if kind == "parquet" and not path and sys.stdout.isatty():
        raise BadInput("Parquet is not for a terminal; give -o FILE")
    chosen = "json" if as_json else "plan" if explain else "chart" if chart else kind
    if chosen or not path:
        return chosen or "table"
    if path.suffix.lower() not in _FORMAT_BY_SUFFIX:
        raise BadInput(f"{path} has none of the suffixes {', '.join(_FORMAT_BY_SUFFIX)}; give --format")
    return _FORMAT_BY_SUFFIX[path.suffix.lower()]


def _watch(asking: _Asking, client: "Client", seconds: float) -> int:
    """Repeat the query until Ctrl-C. After the first round, a failure is shown and the watch goes on."""
    from p2pmr.cli import output, stdio

    redraws = sys.stdout.isatty() and not asking.path
    for round_ in itertools.count():
        began, result, failure = time.monotonic(), None, ""
        try:
            result = asking.run(client, _interrupt)
        except Error as error:
            if not round_ or isinstance(error, Refused):
                raise
            failure = f"p2pmr: {error}"
        if redraws:
            click.clear()
        output.say(f"Every {seconds:g} s; at {time.strftime('%H:%M:%S')}", err=True)
        asking.show(result) if result else output.say(failure, err=True)
        if stdio.output_is_closed():
            break
        time.sleep(max(0.0, began + seconds - time.monotonic()))
    return 0


def _interrupt() -> None:
    raise KeyboardInterrupt
