"""Gathers picked rows into large tables, and numbers their groups."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from p2pmr.builtin.questions.groups import Groups
from p2pmr.builtin.questions.summary import Summary, distinct_rows

KEY = "key"
"""Starts the name of each column that is a part of the group's name."""

_BATCH_OVERHEAD = 1024


def gathered(batches: Iterable[pa.RecordBatch], groups: Groups, summary: Summary) -> Iterator[pa.Table]:
    """Yield tables of the size that `summary` likes, with a column `group` in place of the keys."""
    waiting, size = [], 0
    for batch in batches:
        waiting.append(batch)
        if (size := size + batch.get_total_buffer_size() + _BATCH_OVERHEAD) >= summary.batch_bytes:
            yield _numbered(pa.Table.from_batches(waiting), groups)
            waiting, size = [], 0
    if waiting:
        yield _numbered(pa.Table.from_batches(waiting), groups)


def _numbered(table: pa.Table, groups: Groups) -> pa.Table:
    keys = [name for name in table.column_names if name.startswith(KEY)]
    if not keys:
        groups.add([()], [len(table)])
        return table.append_column("group", pa.array(np.zeros(len(table), np.int32)))
    codes, rows = distinct_rows([table[name] for name in keys])
    names = zip(*(table[name].take(rows).to_pylist() for name in keys), strict=True)
    numbers = np.array(groups.add(names, np.bincount(codes).tolist()), np.int32)
    return table.drop_columns(keys).append_column("group", pa.array(numbers[codes]))
