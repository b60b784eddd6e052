"""Sends what a job's last step yields to the writer of pairs or of rows, as its first item shows."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.jobs.adapters.reductions import Sink, as_pair, is_rows
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts import outputs
from p2pmr.jobs.job import Step

if TYPE_CHECKING:
    from p2pmr.jobs.attempts.table_output import TableOutputs


class Tables:
    """Makes an attempt's `TableOutputs` when it first has a row, so that no other job imports the writers."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._outputs: TableOutputs | None = None

    def outputs(self) -> "TableOutputs":
        if not self._outputs:
            from p2pmr.jobs.attempts.table_output import TableOutputs

            self._outputs = TableOutputs(self._context)
        return self._outputs

    def write(self, name: str, row: Any) -> None:
        self.outputs().write(name, row)

    def finish(self) -> None:
        if self._outputs:
            self._outputs.finish()


class Results:
    """The sink of a task of the last stage. In CSV, a pair is a row with the columns `key` and `value`."""

    def __init__(self, context: Context, tables: Tables, step: Step) -> None:
        self._context, self._tables, self._step = context, tables, step
        self._pairs: Sink | None = None
        self._add_rows: Callable[[Iterable[Any]], None] | None = None

    def add(self, items: Iterable[Any]) -> None:
        for first in (items := iter(items)):
            if self._add_rows or (not self._pairs and is_rows(first)):
                self._add_rows = self._add_rows or self._tables.outputs().main().add
                self._add_rows(chain([first], items))
            else:
                first = as_pair(first)
                self._pair_sink().add(chain([first], items))

    def add_columns(self, key: pa.Array, value: pa.Array) -> None:
        if self._add_rows:
            raise BadInput(
                "a job yields either rows or pairs, and this one yielded rows and pairs of columns"
            )
        self._pair_sink().add_columns(key, value)

    def finish(self) -> None:
        context = self._context
        context.commit.has_pairs = bool(self._pairs)
        if not (self._pairs or self._add_rows) and (
            names := _columns_in_source(self._step, context.input_columns)
        ):
            self._tables.outputs().main().add([{name: pa.nulls(0) for name in names}])
        if self._add_rows or context.spec.partition_by or context.settings.format == "csv":
            self._tables.outputs().main()  # so that the publisher knows of the table, even if it has no rows
        else:
            self._pair_sink().finish()

    def _pair_sink(self) -> Sink:
        if not self._pairs:
            self._pairs = self._new_pair_sink()
        return self._pairs

    def _new_pair_sink(self) -> Sink:
        context = self._context
        if context.spec.partition_by:
            raise BadInput('--partition-by needs rows, as in `yield {"day": day, "total": n}`, and not pairs')
        if context.settings.format == "csv":
            return _PairsAsRows(self._tables.outputs().main().add)
        if context.settings.format == "parquet":
            from p2pmr.jobs.attempts.parquet import ParquetOutput

            return ParquetOutput(context)
        return outputs.LinesOutput(context)


def _columns_in_source(step: Step, input_columns: Iterable[str]) -> list[str]:
    """Return the names in each `yield {"name": ...}` of a step, which are the header if no task has a row.

    A mapper that yields the row that it was given, alone or as `{**row}`, has the `input_columns`.
    """
    names: list[Any] = []
    for method in filter(inspect.isgeneratorfunction, vars(step).values()):
        with suppress(OSError, SyntaxError, TypeError):  # its source may be unknown
            given = list(inspect.signature(method).parameters)[-1:] if method == step.mapper else []
            for row in _yielded(ast.parse(textwrap.dedent(inspect.getsource(method))).body[0]):
                entries = (
                    zip(row.keys, row.values, strict=True) if isinstance(row, ast.Dict) else [(None, row)]
                )
                for key, value in entries:
                    if isinstance(key, ast.Constant):
                        names.append(key.value)
                    elif key is None and isinstance(value, ast.Name) and value.id in given:
                        names += input_columns
    return [name for name in names if isinstance(name, str)]


def _yielded(function: ast.AST) -> Iterator[ast.expr | None]:
    for node in ast.iter_child_nodes(function):
        if isinstance(node, ast.Yield):
            yield node.value
        elif not isinstance(node, ast.FunctionDef | ast.Lambda):
            yield from _yielded(node)


class _PairsAsRows:
    def __init__(self, add: Callable[[Iterable[Mapping[str, Any]]], None]) -> None:
        self._add = add

    def add(self, pairs: Iterable[Any]) -> None:
        self._add({"key": key, "value": value} for key, value in map(as_pair, pairs))

    def add_columns(self, key: pa.Array, value: pa.Array) -> None:
        self._add([{"key": key, "value": value}])

    def finish(self) -> None:
        pass
