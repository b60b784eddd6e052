"""A gRPC server that answers as the entry peer of a pool too large to start."""

import contextlib
import math
from concurrent.futures import ThreadPoolExecutor

import grpc

from p2pmr import values
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net import mapreduce_pb2_grpc as stubs
from p2pmr.queries.node import ring, trees


class Crowd(stubs.MapReduceServicer):
    """Its one task is `list`. The peers in `dead` are called, and never reply."""

    def __init__(self, size):
        self.names, self.dead = [f"p{number}" for number in range(size)], set()

    def Members(self, request, context):
        members = [
            wire.Member(
                name=name,
                address=f"{name}.example:7470",
                status="dead" if name in self.dead else "alive",
                tags={"role": "web", "rack": str(place // 40)},
                ring_address=ring.spell(ring.position(name)),
            )
            for place, name in enumerate(self.names)
        ]
        return wire.MembersReply(members=members)

    def Tasks(self, request, context):
        return wire.TasksReply(tasks=[wire.Task(name="list", fields_json="null")])

    def Run(self, requests, context):
        yield wire.RunEvent(ready=True)
        next(requests)
        rows = [[name, place] for place, name in enumerate(self.names) if name not in self.dead]
        reply = wire.StartReply(
            answered=len(rows),
            missing=self.dead,
            why_missing=dict.fromkeys(self.dead, "no answer"),
            height=trees.height(len(self.names), 4),
            tree=self._calls("", self.names),
        )
        both = [values.encode([["name", "place"], rows, ""]), values.encode(rows)]  # rendering and value
        yield wire.RunEvent(reply=reply, chunk=values.encode(both))

    def _calls(self, parent, arc):
        yield wire.Edge(
            parent=parent, child=arc[0], seconds=math.inf if arc[0] in self.dead else len(arc) / 1e3
        )
        for part in trees.tile(arc[1:], 4):
            yield from self._calls(arc[0], part)


@contextlib.contextmanager
def serving(crowd):
    """Gives the options that lead a command to it."""
    with ThreadPoolExecutor(4) as threads:
        server = grpc.server(threads)
        stubs.add_MapReduceServicer_to_server(crowd, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield "--insecure", "--peer", f"127.0.0.1:{port}"
        finally:
            server.stop(None).wait()
