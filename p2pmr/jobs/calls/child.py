"""The process in which a worker calls the function of a `p2pmr.map`. It starts quickly, with no Arrow.

It answers each item at once, so the first item with no answer is the one that crashed or hung.
"""

import contextlib
import decimal
import functools
import linecache
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CoroutineType
from typing import Any

from p2pmr.common import loading
from p2pmr.jobs.programs import generators, pickles, variables
from p2pmr.jobs.programs.opened_files import Watcher
from p2pmr.jobs.state.records import Spec, dump, load
from p2pmr.process import crashes
from p2pmr.process.channel import Channel
from p2pmr.process.children import parent_channel, prepare_for_user_code

CRASH_NAME = "crash"
PAUSE_NAME = "pause"
"""While a file of this name exists, the child begins no further item of its batch, and sends PAUSED."""
READY, BROKEN, RESULT, RAISED, UNSENDABLE, OPENED, PAUSED = (bytes([kind]) for kind in range(7))
"""The first byte of a message. A batch gets BROKEN, or READY and then an answer for each item.

OPENED lists files that the function has used, before the answer that rests on them. Answers are stored.
"""


def made(function: Any) -> Callable[[Any], Any]:
    """Return what to call with each item: an instance, for a class with `__call__` or a partial of one."""
    kind = function.func if isinstance(function, functools.partial) else function
    is_factory = isinstance(kind, type) and any("__call__" in vars(base) for base in kind.__mro__)
    return function() if is_factory else function  # type: ignore[no-any-return]


def answers(
    function: Callable[[Any], Any], items: Iterable[Any], names: pickles.Names | None, passed: Any = ()
) -> Iterator[bytes]:
    """Yield the answer for each item. The exceptions of the types in `passed` are not caught."""
    pid, dumps = os.getpid(), pickles.Returner(names).dumps
    for item in items:
        try:
            if type(result := function(item)) is CoroutineType:
                import asyncio

                result = asyncio.run(result)
        except passed:
            raise
        except BaseException as error:
            answer = RAISED + _described(error, dumps)
        else:
            try:
                answer = RESULT + dumps(result)
            except Exception as error:
                answer = UNSENDABLE + failure(f"its result cannot be pickled: {error}")
        if os.getpid() != pid:  # the function forked, and this is the copy
            os._exit(0)
        yield answer


def failure(text: str, forms: Sequence[bytes] = ()) -> bytes:
    """Return the body of a failure: the text for people, and pickles of the exception, the best first."""
    return pickle.dumps((text, forms))


def _described(error: BaseException, dumps: Callable[[Any], bytes]) -> bytes:
    # By its parts as well, since an exception with an `__init__` of its own often fails to unpickle.
    forms = []
    for form in (error, (type(error), error.args, vars(error)), (type(error), (str(error),), {})):
        with contextlib.suppress(Exception):
            forms.append(dumps(form))
    return failure(loading.explain(error), forms)


def _serve(parent: Channel) -> None:
    record, before, after, scratch, log = pickle.loads(parent.receive())
    spec = load(record, Spec)
    sys.path[:] = dict.fromkeys([*before, *sys.path, *after])
    with contextlib.suppress(OSError):
        os.chdir(spec.cwd)
    if log:
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), 1)
        os.dup2(1, 2)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    crashes.report_to(os.open(scratch / CRASH_NAME, os.O_WRONLY | os.O_CREAT, 0o600), all_threads=False)
    watcher = Watcher(spec, scratch)
    watcher.begin()
    sent, function, names = parent.receive(), None, pickles.Names()
    pause = os.fsencode(scratch / PAUSE_NAME)
    while True:
        keys: dict[int, bytes] = pickle.loads(parent.receive())
        batch = parent.receive()
        try:
            if function is None:
                given, shared, common = _prepared(sent, names)
                function, sent = made(given), b""
                seed = generators.seeder(common)
                for generator in generators.pythons_and_numpys():
                    generator.seed()
            items = _loaded(batch, names, shared)
        except BaseException as error:
            parent.send(BROKEN, loading.explain(error).encode())
            return
        del batch
        parent.send(READY)
        watcher.begin()
        for count, answer in enumerate(answers(function, _seeded(items, keys, seed), names), 1):
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
            if watcher.has_news:
                parent.send(OPENED, dump(watcher.end()))
            parent.send(answer)
            if count < len(keys) and os.access(pause, os.F_OK):
                parent.send(PAUSED)
                break


def _prepared(sent: bytes, names: pickles.Names) -> tuple[Any, list[Any], list[Any]]:
    """Adopt the caller's variables. Return the function, what items refer to, and the random generators."""
    own, function = pickle.loads(sent)
    named = variables.adopt(own, lambda data: _loaded(data, names, ()))
    given, context, shared, common = _loaded(function, names, named)
    decimal.setcontext(context)
    return given, named + shared, generators.in_variables([*common, *named], {"__main__", *own[0]})


def _seeded(items: Sequence[Any], keys: dict[int, bytes], seed: Callable[[bytes], None]) -> Iterator[Any]:
    """Yield the item at each position in `keys`, once the random generators are seeded for it."""
    for position, key in keys.items():
        seed(key)
        yield items[position]


def _loaded(data: bytes, names: pickles.Names, shared: Sequence[Any]) -> Any:
    value, classes, sources = pickles.received(data, shared)
    names.update(classes)
    for file, lines in sources.items():
        linecache.cache[file] = (0, None, lines, file)
    return value


if __name__ == "__main__":
    prepare_for_user_code()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # there is a worker for each core already
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(parent_channel())
    os._exit(0)  # threads that the function left behind must not keep the process
