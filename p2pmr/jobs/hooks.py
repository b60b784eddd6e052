"""What a job may define, in a form that `dir()` and `help()` list."""

from typing import Any

HOOKS = {
    "mapper_init": "mapper_init(self): runs before a map task's first record, and may yield.",
    "mapper": "mapper(self, key, value): yields the results for one record.",
    "batch_mapper": "batch_mapper(self, batch): yields the results for many records, as Arrow columns.",
    "mapper_final": "mapper_final(self): runs after a map task's last record, and may yield.",
    "combiner_init": "combiner_init(self): runs before the combiner.",
    "combiner": "combiner(self, key, values): yields pairs that stand for some of a key's values.",
    "combiner_final": "combiner_final(self): runs after the combiner.",
    "reducer_init": "reducer_init(self): runs before a partition's first key, and may yield.",
    "reducer": "reducer(self, key, values): yields the results for one key.",
    "reducer_final": "reducer_final(self): runs after a partition's last key, and may yield.",
    "fold_start": "fold_start(self, key): returns the state with which a key's fold begins.",
    "fold": "fold(self, key, state, value): returns the new state, in place of a reducer.",
    "fold_merge": "fold_merge(self, key, left, right): returns one state for two, so that maps can fold too.",
    "fold_finish": "fold_finish(self, key, state): gives the result for a key's last state.",
    "aggregate": '"sum", "min", "max" or "count", or a dict of these by field, in place of a reducer.',
    "partitioner": "partitioner(self, key, reducers): returns a key's partition, from 0.",
    "order_by": "order_by(self, key, value): returns what a key's values are sorted by.",
    "sort_values": "Whether a reducer gets each key's values in order.",
    "partitions": "The number of reducers, whatever the option `reducers` says.",
}


class Hook:
    """An attribute that a class lists but does not have, until a subclass or another base defines it."""

    def __init__(self, base: type, name: str) -> None:
        self._base, self._name, self.__doc__ = base, name, HOOKS[name]

    def __get__(self, instance: object, owner: type) -> Any:
        try:
            return getattr(super(self._base, owner if instance is None else instance), self._name)
        except AttributeError:
            raise AttributeError(f"{owner.__name__} defines no {self._name}") from None


def declare(base: type) -> None:
    for name in HOOKS:
        setattr(base, name, Hook(base, name))
