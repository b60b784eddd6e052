import asyncio
import contextlib
import socket

import pytest

from p2pmr.process.channel import Channel, frame
from p2pmr.process.loop_channel import LoopChannel


@pytest.fixture
def ends():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        yield Channel(ours), Channel(theirs)


def test_only_whole_messages_are_received_wherever_the_bytes_are_cut(ends):
    ours, theirs = ends
    data = frame(b"on", b"e") + frame(b"") + frame(b"three")
    for cut in range(len(data)):
        theirs.socket.sendall(data[:cut])
        received = ours.receive_ready()
        theirs.socket.sendall(data[cut:])
        assert received + ours.receive_ready() == [b"one", b"", b"three"]


def test_a_message_that_is_cut_short_is_the_end(ends):
    ours, theirs = ends
    theirs.socket.sendall(frame(b"whole") + frame(b"cut short")[:-1])
    theirs.close()
    assert ours.receive() == b"whole"
    with pytest.raises(EOFError):
        ours.receive()


def test_a_loop_exchanges_messages_larger_than_the_socket_holds(ends):
    ours, theirs = ends
    large = bytes(range(256)) * 20_000

    def echo():
        with contextlib.closing(theirs):
            theirs.send(theirs.receive())

    async def exchange():
        received, ended = [], asyncio.Event()
        LoopChannel(ours, received.append, ended.set).send(large)
        await asyncio.gather(asyncio.to_thread(echo), ended.wait())
        return received

    assert asyncio.run(exchange()) == [large]
