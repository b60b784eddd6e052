"""SQL over rows that lie on many peers: the guard, the plan, and the steps that DuckDB runs.

Nothing here knows a pool or a file. Rows come and go as Arrow.
"""

from p2pmr.tables.sql.binder import UnknownColumn
from p2pmr.tables.sql.engine import TooLarge, limit_memory
from p2pmr.tables.sql.execution import run_finish, run_map, run_reduce
from p2pmr.tables.sql.explaining import explain
from p2pmr.tables.sql.planning import plan
from p2pmr.tables.sql.statement import Statement, parse
from p2pmr.tables.sql.steps import Plan, Scan, Step

__all__ = [
    "Plan",
    "Scan",
    "Statement",
    "Step",
    "TooLarge",
    "UnknownColumn",
    "explain",
    "limit_memory",
    "parse",
    "plan",
    "run_finish",
    "run_map",
    "run_reduce",
]
