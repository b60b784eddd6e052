"""What a stored job calls our own classes and functions. It outlives releases, so it names no module of ours.

A name here is part of the stored format, and stays for good. When code moves, change only its place.
"""

import decimal
import io
import pickle
from pkgutil import resolve_name
from typing import Any

import p2pmr

PLACES = {
    "grep": "p2pmr.builtin.jobs:Grep",
    "index": "p2pmr.builtin.jobs:Index",
    "sort": "p2pmr.builtin.jobs:Sort",
    "wordcount": "p2pmr.builtin.jobs:WordCount",
    "streaming": "p2pmr.jobs.streaming.streaming_job:Streaming",
    "Block": "p2pmr.files.reader:Block",
    "source file": "p2pmr.common.loading:SourceFile",
    "MRJob": "p2pmr.mrjob.job:MRJob",
    "MRStep": "p2pmr.mrjob.step:MRStep",
    "mrjob": "p2pmr.mrjob.engine_job:EngineJob",
    "mrjob launch": "p2pmr.mrjob.launch:Launch",
    "mrjob shape": "p2pmr.mrjob.launch:StepPlan",
    "mrjob from source": "p2pmr.mrjob.launch:_from_source",
    "mrjob from module": "p2pmr.mrjob.launch:_from_module",
}
"""Beside the public names of `p2pmr`, which stand for themselves."""
_NAMES = {place: name for name, place in PLACES.items()}


def is_ours(module: str) -> bool:
    return module.startswith("p2pmr.")


def name_of(item: Any) -> str | None:
    """Of a class or function."""
    module, name = getattr(item, "__module__", None), item.__qualname__
    if not (isinstance(module, str) and is_ours(module)):
        return None
    is_public = name in p2pmr.__all__ and getattr(p2pmr, name) is item
    return name if is_public else _NAMES.get(f"{module}:{name}")


def find(name: str) -> Any:
    """Also takes MODULE:NAME, which is how the jobs of other packages are stored."""
    return getattr(p2pmr, name) if name in p2pmr.__all__ else resolve_name(PLACES.get(name, name))


def unpickled(body: bytes) -> Any:
    """Returns a stored class, and adopts the decimal context that may follow it."""
    # The store is trusted: it is where a job's code comes from.
    job = _Unpickler(file := io.BytesIO(body)).load()
    if context := file.read():
        decimal.setcontext(pickle.loads(context))
    return job


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return find(name)
