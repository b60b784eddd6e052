"""The main module of a task's warm child."""

import contextlib
import os
import sys
from collections.abc import Callable

import msgspec

from p2pmr.process.channel import Channel
from p2pmr.process.children import parent_channel
from p2pmr.process.warm_child import Parts, serve
from p2pmr.queries.execution.calls import Call, Host, Source
from p2pmr.queries.execution.runner import Runner


class _WithoutPandas:
    """Hides pandas. Arrow imports it where it is installed, which makes a task's start half as long again."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the built-in tasks do not use pandas", name=name)


def main(parent: Channel) -> None:
    serve(parent, _prepare)


def _prepare(greeting: bytes) -> Callable[[bytes, Parts], bytes]:
    source, host = msgspec.msgpack.decode(greeting, type=tuple[Source, Host])
    if source.module.startswith("p2pmr.builtin."):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread for each core
        sys.meta_path.insert(0, _WithoutPandas())
    runner = Runner(source, host)
    with contextlib.suppress(BaseException):  # the first call tries again, and reports the failure
        _ = runner.task
    decode, encode = msgspec.msgpack.Decoder(Call).decode, msgspec.msgpack.encode
    return lambda call, parts: encode(runner.run_blocking(decode(call), parts))


if __name__ == "__main__":
    main(parent_channel())
