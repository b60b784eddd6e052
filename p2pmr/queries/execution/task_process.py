"""The main module of a task's warm child."""

import contextlib
from collections.abc import Callable

import msgspec

from p2pmr.process.channel import Channel
from p2pmr.process.children import parent_channel
from p2pmr.process.warm_child import Parts, serve
from p2pmr.queries.execution.calls import Call, Host, Source
from p2pmr.queries.execution.runner import Runner


def main(parent: Channel) -> None:
    serve(parent, _prepare)


def _prepare(greeting: bytes) -> Callable[[bytes, Parts], bytes]:
    runner = Runner(*msgspec.msgpack.decode(greeting, type=tuple[Source, Host]))
    with contextlib.suppress(BaseException):  # the first call tries again, and reports the failure
        _ = runner.task
    decode, encode = msgspec.msgpack.Decoder(Call).decode, msgspec.msgpack.encode
    return lambda call, parts: encode(runner.run_blocking(decode(call), parts))


if __name__ == "__main__":
    main(parent_channel())
