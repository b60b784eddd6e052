"""Pushes down a SELECT that aggregates a local FROM clause.

Each peer sends one row for each group, with the state of each aggregate. For a column that the query
uses outside those aggregates, it sends the value from the group's first row. The entry peer then runs
the user's own SELECT over those rows, with each aggregate replaced by the merge of its states. So
DuckDB itself resolves aliases, positions, GROUP BY ALL, ROLLUP and HAVING, as it would on all rows.

That stays right when the peers' groups are finer than the query's. So an aggregate with no state adds
its arguments to the keys, and runs at the entry peer, where each group is repeated by its count.
"""

from typing import Any

from p2pmr.tables.sql import local, scopes, syntax
from p2pmr.tables.sql.binder import Binder
from p2pmr.tables.sql.engine import quoted
from p2pmr.tables.sql.functions import is_aggregate, is_constant, is_stable, is_unnest, name_of, subject_of
from p2pmr.tables.sql.rows import direction, repeated
from p2pmr.tables.sql.scans import narrowed
from p2pmr.tables.sql.steps import COPY, COUNT, Step
from p2pmr.tables.sql.syntax import Node, call, column, named
from p2pmr.tables.sql.wording import listed, notes_on

_ONE_ARGUMENT = """count count_star count_if countif sum fsum kahan_sum sumkahan avg mean favg product min max
    bool_and bool_or bit_and bit_or bit_xor stddev stddev_pop stddev_samp var_pop var_samp variance sem
    skewness kurtosis kurtosis_pop approx_count_distinct first last any_value arbitrary list array_agg"""
_TWO_ARGUMENTS = """arg_min arg_max argmin argmax min_by max_by arg_min_null arg_max_null corr covar_pop
    covar_samp regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy
    string_agg group_concat listagg approx_quantile approx_top_k"""
STATES = dict.fromkeys(_ONE_ARGUMENT.split(), 1) | dict.fromkeys(_TWO_ARGUMENTS.split(), 2)
"""The aggregates that travel as states, and the most arguments with which they do.

An exact quantile has a state too, but it lists every value. Distinct values with counts are smaller.
"""

_BY_ORDER = {"first": "arg_min_null", "last": "arg_max_null", "any_value": "arg_min"}
_OWN_MERGE = ("min", "max")
"""These travel as plain values: DuckDB cannot turn a time back into a state."""


def push_groups(query: Node, binder: Binder, name: str, states: bool) -> tuple[Step, Node] | None:
    """Return a step that sends the groups of `query`, and the query that gives its result from them.

    Returns None if `query` has another shape. Without `states`, all aggregates run at the entry peer.
    """
    if query["type"] != "SELECT_NODE" or query["sample"]:
        return None
    clauses = syntax.clauses(query)
    own = list(syntax.walk(clauses, syntax.is_query))
    if not scopes.aggregates(query):
        return None
    allowed = [order["expression"] for order in syntax.orders(query) if scopes.is_all(order)]
    if any(node.get("class") in ("STAR", "POSITIONAL_REFERENCE") and node not in allowed for node in own):
        return None
    if not local.is_local_source(query["from_table"], binder) or not is_stable(query["where_clause"]):
        return None
    if not all(binder.columns(node) for node in own if syntax.is_query(node)):
        return None  # a correlated subquery
    outputs = binder.columns(query)
    if not outputs or len(outputs) != len(query["select_list"]):
        return None
    return _Groups(query, binder, name, states).split([name for name, _ in outputs])


class _Groups:
    """Collects the keys, first values and states of one SELECT."""

    def __init__(self, query: Node, binder: Binder, name: str, states: bool) -> None:
        self.query, self.binder, self.name, self.may_use_states = query, binder, name, states
        self.source = query["from_table"]
        self.columns = binder.names(self.source)
        self.tables = {leaf["alias"].lower() for leaf in syntax.leaves(self.source)}
        self.joined = syntax.using_columns(self.source)
        self.keys: dict[str, Node] = {}
        self.firsts: dict[str, Node] = {}
        self.states: dict[str, Node] = {}
        late = [node for node in self._aggregates(syntax.clauses(query)) if not self._has_state(node)]
        self.repeats = any(not node["distinct"] for node in late)

    def split(self, names: list[str]) -> tuple[Step, Node] | None:
        """Return the step and the query that finishes it, whose columns have `names`."""
        pushed, kept = [], []
        for condition in syntax.conjuncts(self.query["where_clause"]):
            if local.is_row_wise(plain := self._plain(condition), self.binder):
                pushed.append(plain)
            else:
                kept.append(condition)
                self._key_columns(plain)
        self._key_groups()
        clauses = syntax.clauses(self.query) | {"where_clause": syntax.all_of(kept)}
        source = repeated(self.name) if self.repeats else syntax.table(self.name)
        finish = self.query | syntax.rewrite(clauses, self._at_entry) | {"from_table": source}
        finish["select_list"] = [
            new if new == old else named(new, name)
            for old, new, name in zip(self.query["select_list"], finish["select_list"], names, strict=True)
        ]
        if not (self.keys or self.query["group_sets"] or self._aggregates(clauses)):
            return None  # GROUP BY ALL with only constants does not group
        if kept and not all(map(_cannot_fail, self._computed())):
            return None  # the peers would compute them on rows that the entry peer's conditions drop
        step = self._step(pushed)
        return (step, finish) if step else None

    def _computed(self) -> list[Node]:
        """Return the expressions that the peers compute for each row."""
        inputs = [each for state in self.states.values() for each in _inputs(state)]
        return [*self.keys.values(), *self.firsts.values(), *inputs]

    def _step(self, where: list[Node]) -> Step | None:
        flat = self._computed()
        if not local.is_row_wise(flat, self.binder) or any(map(is_unnest, syntax.walk(flat))):
            return None
        types = self.binder.columns(syntax.select([*flat, syntax.constant(1)], self.source, where))
        if not types or not local.survives_arrow(types) or local.has_collation(flat):
            return None
        plain = {syntax.text_of(value): name for name, value in self.firsts.items()}
        keys = {plain.get(text, f"__k{index}"): key for index, (text, key) in enumerate(self.keys.items())}
        firsts = {name: call("first", value) for name, value in self.firsts.items() if name not in keys}
        states = {
            f"__s{i}": s | {"export_state": _merger(s) != name_of(s)}
            for i, s in enumerate(self.states.values())
        }
        items = keys | firsts | states | {COUNT: call("count_star")}
        body = syntax.select([named(item, name) for name, item in items.items()], self.source, where) | {
            "group_expressions": [syntax.constant(index + 1) for index in range(len(keys))],
            "group_sets": [list(range(len(keys)))] if keys else [],
            "having": syntax.compare(call("count_star"), "GREATERTHAN", syntax.constant(0)),
        }
        if not self.binder.columns(body):
            return None
        merges = [
            *map(quoted, keys),
            *(f"first({quoted(name)}) AS {quoted(name)}" for name in firsts),
            *(f"{_merger(state)}({name}) AS {name}" for name, state in states.items()),
            f"sum({COUNT})::BIGINT AS {COUNT}",
        ]
        sent = f"one row for each {listed(list(self.keys))}" if keys else "one row"
        notes = (*notes_on(body), f"send {sent}, with {listed(list(self.states)) or 'its count'}")
        body, scans = narrowed(body, set(), self.binder, self.name)
        sql = syntax.sql_of(body)
        reduce = f"SELECT {', '.join(merges)} FROM {self.name} GROUP BY ALL HAVING count(*) > 0"
        has_intervals = any("INTERVAL" in type for _, type in types)
        return Step(
            self.name, scans, sql, sql, reduce, grouped=True, has_intervals=has_intervals, notes=notes
        )

    def _key_groups(self) -> None:
        """Add the query's own groups to the keys."""
        items = self.query["select_list"]
        for expression in self.query["group_expressions"]:
            index = syntax.position(expression)
            self._key(expression if index is None else items[index])
        if self.query["aggregate_handling"] == "FORCE_AGGREGATES":
            for item in map(self._plain, items):
                if self._aggregates(item) or syntax.find(item, "WINDOW"):
                    self._key_columns(item)
                else:
                    self._key(item)

    def _key(self, expression: Node) -> None:
        if name_of(expression) == "row":
            for field in syntax.arguments(expression):
                self._key(field)
        elif not is_constant(plain := self._plain(expression)):
            self.keys.setdefault(syntax.text_of(plain), plain)

    def _key_columns(self, tree: Node) -> None:
        """Add each column that `tree` uses outside aggregates to the keys."""
        for node in syntax.walk(tree, lambda node: syntax.is_query(node) or is_aggregate(node)):
            if found := self._column(node):
                self._key(found[1])

    def _column(self, node: Node) -> tuple[str, Node] | None:
        """Return the column of the FROM clause that `node` reads: the name it is sent by, and a reference."""
        path = node.get("column_names") or subject_of(node)
        if len(path) > 1 and path[0].lower() in self.tables:
            name = path[1].lower()
            unique = self.columns.count(name) == 1 and name not in self.joined
            return (name, column(name)) if unique else (f"{path[0].lower()}.{name}", column(*path[:2]))
        if path and self.columns.count(name := path[0].lower()) == 1:
            return name, column(name)
        return None

    def _at_entry(self, node: Node) -> Node | None:
        """Return what stands for `node` in the query that finishes, and note what that needs."""
        if syntax.is_query(node):
            return node
        if is_aggregate(node) and self._has_state(node):
            text = syntax.text_of(plain := self._plain(node))
            state = self.states.setdefault(text, _unordered(plain))
            merge = call(_merger(state), column(self.name, f"__s{list(self.states).index(text)}"))
            if self.repeats:
                merge["filter"] = syntax.compare(column(COPY), "EQUAL", syntax.constant(0))
            return named(merge if name_of(merge) in _OWN_MERGE else call("finalize", merge), node["alias"])
        if is_aggregate(node):
            for each in _inputs(node):
                self._key(each)
        if found := self._column(node):
            self.firsts.setdefault(*found)
            path = node.get("column_names", [])
            if len(path) > 1 and path[0].lower() in self.tables:
                return named(column(self.name, found[0], *path[2:]), node["alias"])
        return None

    def _has_state(self, aggregate: Node) -> bool:
        aggregate = _unordered(aggregate)
        plain = self.may_use_states and not (aggregate["distinct"] or aggregate["order_bys"]["orders"])
        direct = not subject_of(aggregate)
        return plain and direct and len(aggregate["arguments"]) <= STATES.get(name_of(aggregate), -1)

    def _plain(self, expression: Node) -> Node:
        return named(scopes.without_aliases(expression, self.query, self.columns), "")

    @staticmethod
    def _aggregates(tree: Any) -> list[Node]:
        return [node for node in syntax.walk(tree, syntax.is_query) if is_aggregate(node)]


def _unordered(aggregate: Node) -> Node:
    """Return `first(x ORDER BY y)` and its like as an arg_min or arg_max, whose state is one row."""
    orders = aggregate["order_bys"]["orders"]
    if not orders or name_of(aggregate) not in _BY_ORDER or aggregate["distinct"] or subject_of(aggregate):
        return aggregate
    key = [each for order in orders for each in (order["expression"], syntax.constant(direction(order)))]
    ranked = call(_BY_ORDER[name_of(aggregate)], *syntax.arguments(aggregate), call("create_sort_key", *key))
    return ranked | {"filter": aggregate["filter"]}


def _cannot_fail(expression: Node) -> bool:
    return expression["class"] in ("COLUMN_REF", "CONSTANT")


def _merger(aggregate: Node) -> str:
    """Return the aggregate that merges what the peers send for `aggregate`."""
    return name_of(aggregate) if name_of(aggregate) in _OWN_MERGE else "combine_aggr"


def _inputs(aggregate: Node) -> list[Node]:
    """Return the expressions that an aggregate computes for each row."""
    subject = subject_of(aggregate)
    return [
        *([column(*subject)] if subject else []),
        *syntax.arguments(aggregate),
        *(order["expression"] for order in aggregate["order_bys"]["orders"]),
        *filter(None, [aggregate["filter"]]),
    ]
