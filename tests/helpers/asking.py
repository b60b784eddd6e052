"""Asks a question through the task's own methods, with no pool around them."""

from functools import reduce
from types import SimpleNamespace

from pool_readers import pool_reader

from p2pmr import Failed, PeerInfo, values
from p2pmr.files import Access


def answer(task, args, count):
    """Return the answer of `count` peers, folded backwards. Raises Failed if a file was unreadable."""
    readers = [pool_reader(Access(anywhere=True), index, count) for index in reversed(range(count))]
    contexts = [SimpleNamespace(map_arg=args, reader=each, peer=PeerInfo("p", "", {})) for each in readers]
    mapped = [values.decode(values.encode(task.map(ctx))) for ctx in contexts]
    folded = reduce(lambda acc, value: task.reduce(contexts[0], acc, value), mapped)
    value = task.finish(contexts[0], folded)
    if unreadable := [message for reader in readers for message in reader.unreadable]:
        raise Failed(unreadable[0], value)
    return value
