"""Writes SUMMARIZE as the aggregates that it stands for, so that the peers need not send their rows."""

import re

from p2pmr.tables.sql import syntax
from p2pmr.tables.sql.engine import literal
from p2pmr.tables.sql.steps import Columns
from p2pmr.tables.sql.syntax import Node

_NUMBER = r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)"
_NUMBER_OR_TIME = rf"{_NUMBER}|DATE|TIME[\w ]*"
# Each column of the summary: its expression, and the types for which it is not null.
_MEASURES = {
    "min": ("min({})::VARCHAR", ".*"),
    "max": ("max({})::VARCHAR", ".*"),
    "approx_unique": ("approx_count_distinct({})", ".*"),
    "avg": ("avg({})::VARCHAR", _NUMBER_OR_TIME),
    "std": ("stddev({})::VARCHAR", _NUMBER),
    **{f"q{n}": (f"approx_quantile({{}}, 0.{n})::VARCHAR", _NUMBER_OR_TIME) for n in (25, 50, 75)},
    "count": ("count(*)", ".*"),
    "null_percentage": ("((1 - count({})::DOUBLE / nullif(count(*), 0)) * 100)::DECIMAL(9, 2)", ".*"),
}


def summary(query: Node, columns: Columns) -> Node:
    """Return a query that gives what `SUMMARIZE query` does. `columns` are those of `query`."""
    lists = {
        "column_name": [literal(name) for name, _ in columns],
        "column_type": [literal(type) for _, type in columns],
    }
    names = [f"__v{index}" for index in range(len(columns))]
    for measure, (expression, types) in _MEASURES.items():
        lists[measure] = [
            expression.format(name) if re.fullmatch(types, type, re.DOTALL) else "NULL::VARCHAR"
            for name, (_, type) in zip(names, columns, strict=True)
        ]
    items = ", ".join(f'unnest([{", ".join(values)}]) AS "{name}"' for name, values in lists.items())
    return syntax.query_of(f"SELECT {items}") | {
        "from_table": syntax.subquery(query, {"alias": "__rows", "column_name_alias": names})
    }
