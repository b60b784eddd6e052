"""The main module of a task's warm child."""

import contextlib
import sys
from collections.abc import Callable
from functools import cache

import msgspec

from p2pmr.common import installation
from p2pmr.process.channel import Channel
from p2pmr.process.children import parent_channel, prepare_for_forking
from p2pmr.process.warm_child import Parts, serve
from p2pmr.queries.execution.calls import Call, Host, Source
from p2pmr.queries.execution.runner import Runner


class _WithoutPandas:
    """Hides pandas. Arrow imports it where it is installed, which makes a task's start half as long again."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the built-in tasks do not use pandas", name=name)


def main(parent: Channel) -> None:
    installation.guard_imports()
    serve(parent, _prepare)


def preload(name: str) -> None:
    """Call a built-in task's `preload` function, given as module:function, before its children are forked."""
    import pkgutil

    _prepare_for_built_ins()
    with contextlib.suppress(Exception):  # a child meets it again, and reports it
        pkgutil.resolve_name(name)()


@cache
def _prepare_for_built_ins() -> None:
    prepare_for_forking()
    sys.meta_path.insert(0, _WithoutPandas())


def _prepare(greeting: bytes) -> Callable[[bytes, Parts], bytes]:
    source, host = msgspec.msgpack.decode(greeting, type=tuple[Source, Host])
    if source.module.startswith("p2pmr.builtin."):
        _prepare_for_built_ins()
    runner = Runner(source, host)
    with contextlib.suppress(BaseException):  # the first call tries again, and reports the failure
        _ = runner.task
    decode, encode = msgspec.msgpack.Decoder(Call).decode, msgspec.msgpack.encode
    return lambda call, parts: encode(runner.run_blocking(decode(call), parts))


if __name__ == "__main__":
    main(parent_channel())
