"""DynamoDB's units, computed from the sizes of items as AWS documents it."""

import base64
import math
import random
import threading

import p2pmr
from p2pmr.jobs import status
from p2pmr.jobs.inline import InlineRunner
from p2pmr.jobs.programs import code
from p2pmr.jobs.workers.attempt_loop import Timing
from p2pmr.jobs.workers.worker_in_job import Turn, WorkerInJob


class Meter:
    """Serves a proxy's requests, and adds up what consistent reads and writes of them cost."""

    def __init__(self):
        self.sizes, self.lock = {}, threading.Lock()
        self.clear()

    def clear(self):
        self.read_units = self.write_units = 0

    def __call__(self, request):
        reply = request.forward()
        with self.lock:
            if request.operation == "GetItem":
                self.read_units += _units(self.sizes.get(_key(request.json["Key"]), 0), 4096)
            elif request.operation == "Query":  # billed for whole items, whatever the projection
                partition = {"pk": request.json["ExpressionAttributeValues"][":pk"]}
                keys = [_key(item | partition) for item in reply.json.get("Items", ())]
                self.read_units += _units(sum(self.sizes.get(key, 0) for key in keys), 4096)
            elif request.operation == "PutItem":
                key, size = _key(request.json["Item"]), _size(request.json["Item"])
                self.write_units += _units(max(size, self.sizes.get(key, 0)), 1024)
                if reply.status == 200:
                    self.sizes[key] = size
            elif request.operation == "BatchWriteItem":
                (writes,) = request.json["RequestItems"].values()
                for write in writes:
                    self.write_units += _units(self.sizes.pop(_key(write["DeleteRequest"]["Key"]), 0), 1024)
        return reply


def _key(item):
    return item["pk"]["S"], item["sk"]["S"]


def _size(item):
    return sum(
        len(name) + len(base64.b64decode(text) if kind == "B" else text.encode())
        for name, value in item.items()
        for kind, text in value.items()
    )


def _units(size, unit):
    return max(1, math.ceil(size / unit))


def units_of_looks(folder, store, meter, maps, reducers):
    """Returns the read units of each kind of look at a sort of 200-byte lines, with one map left to do."""
    folder.mkdir()
    draw, lines = random.Random(1), 4 * reducers
    (folder / "in").write_text("".join(f"{draw.randbytes(100).hex()}\n" for _ in range(lines * maps)))
    handle = p2pmr.submit_job(
        "sort", folder / "in", folder / "out", store=store, lines_per_task=lines, reducers=reducers
    )
    job, runner = handle.stored_job, InlineRunner(code.capture("sort")[0])
    worker = WorkerInJob(job, "worker", runner, Timing(lease=600, grace=600), threading.Event())
    while len(job.committed(job.phase())) < maps - 1:
        worker.turn()
    assert job.stores.queue.receive(job.id, 600)

    def waits():
        assert worker.turn() is Turn.WAITED

    looks = {
        "progress": lambda: status.progress(job),
        "waiting": waits,
        "status": lambda: p2pmr.JobHandle(job.id, job.stores).status(),
    }
    units = {}
    for name, look in looks.items():
        meter.clear()
        look()
        units[name] = meter.read_units
    handle.remove()
    return units
