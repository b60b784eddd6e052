"""Divides items into batches, so that quick ones cost few tasks and slow ones are spread over the workers."""

import math
import random

_GOLDEN = (math.sqrt(5) - 1) / 2
_RUN = 34
_SHARES = 8
"""A batch holds at most this fraction of one worker's share of the items that are left."""
_SMALLEST = 64
"""Batches shrink no further than to this fraction of one worker's share of all items."""


def batches(count: int, workers: int) -> list[list[int]]:
    """Return the positions in each batch, in the order in which to run them.

    Batches get smaller, so that workers end together. Each is an even sample of the whole list, since slow
    items tend to stand together or at regular distances. Steps of the golden ratio keep neighbours apart,
    and a random start for each run of them keeps any one distance from gathering in a batch.
    The last batches are empty. Their workers take over items from those that are still busy.
    """
    chance = random.Random(0)
    starts = [chance.random() for _ in range(0, count, _RUN)]
    order = sorted(range(count), key=lambda position: (starts[position // _RUN] + position * _GOLDEN) % 1)
    found, start = [], 0
    while start < count:
        size = max(1, (count - start) // (_SHARES * workers), count // (_SMALLEST * workers))
        found.append(sorted(order[start : start + size]))
        start += size
    found.sort(key=lambda batch: (-len(batch), batch[0]))
    return found + [[] for _ in range(workers - 1) if len(found) < count]
