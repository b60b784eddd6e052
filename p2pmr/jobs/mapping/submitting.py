"""Stores a function and its items as a job with one stage, whose tasks are batches of calls."""

import decimal
import hashlib
import os
import pickle
import reprlib
import socket
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.jobs.calls.records import Batch, Call, Part, Versions, pickles_name
from p2pmr.jobs.lifecycle import compatibility
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.programs import generators, imports, own_modules, packages, pickles, pickling
from p2pmr.jobs.programs.digests import Digests
from p2pmr.jobs.programs.own_variables import OwnVariables
from p2pmr.jobs.state.records import Code, Limits, MapInput, Settings, Spec, Stage, digest, dump

_NO_FOLDER = Path(os.devnull)
"""No module is copied from here. So workers import the user's own where they lie, as the caller did."""


class Function:
    """A function in the form in which it is sent, and the code that it needs. Raises BadInput."""

    def __init__(self, function: Any) -> None:
        inner = function.func if isinstance(function, partial) else function
        self.title = values.printable(str(getattr(inner, "__name__", type(inner).__name__)), keep="")
        self._code = cache(partial(imports.with_modules, Code(kind="pickle", name=self.title), _NO_FOLDER))
        self._function, self._shared = function, list[Any]()
        self._variables = OwnVariables({}, ())
        self.generators: list[Any] = []
        """The random generators that all items draw from."""
        self.modules: set[str] = set()
        self.versions: Versions = {}
        self.variable_versions: Versions = {}
        """A hash of each group of variables in the user's modules, by the name of one of them."""
        try:
            self._by_value = list(filter(_no_import_finds, _ModuleFinder().of(function)))
            with self._pickling():
                self._add("", function)
        except Exception as error:
            raise BadInput(
                f"{self.title} cannot be sent to workers: {error}. Make such an object inside the function, "
                "or in the `__init__` of a class that has `__call__`"
            ) from None

    @property
    def code(self) -> Code:
        return self._code(frozenset(self.modules))

    def include(self, items: Sequence[Any], digests: Digests) -> None:
        """Add what the items refer to or share, and the variables of the user's modules."""
        with self._pickling():
            for name, each in digests.named.items():
                self._add(name, each)
            # A variable may bring in more modules.
            while (own := own_modules.loaded(self.code.borrowed)) != self._variables.modules:
                self._variables = found = OwnVariables(own, self._by_value)
                needed = {name: self._version(needs) for name, needs in found.needs.items()}
                self.variable_versions = {
                    name: digest([version, needed[name]])[:16] for name, version in found.versions.items()
                }
        self._variables.warn()
        of_items = generators.in_several(items)
        roots = [self._function, *of_items, *self._variables.values]
        self.generators = generators.in_variables(roots, {"__main__", *own, *self._by_value})
        self._shared = digests.shared + of_items

    def pickles(self, batches: Iterable[list[Any]]) -> Iterator[bytes]:
        """Yield the pickle of the variables and the function, and then that of each batch of items."""
        named = self._variables.shared
        with self._pickling():
            function = pickles.sent(
                (self._function, decimal.getcontext(), self._shared, self.generators), named
            )
            yield pickle.dumps((self._variables.sent, function))
            yield from (pickles.sent(items, named + self._shared) for items in batches)

    def _pickling(self) -> ExitStack:
        stack = ExitStack()
        for name in self._by_value:
            stack.enter_context(pickling.by_value(sys.modules[name]))
        return stack

    def _add(self, name: str, value: Any) -> None:
        self.versions[name] = self._version(value)

    def _version(self, value: Any) -> bytes:
        """Return a hash of a value and of the files that it needs, and add its modules to the job's."""
        self.modules |= (modules := _ModuleFinder().of(value) - {"", "__main__", *sys.stdlib_module_names})
        files = sorted(self._code(frozenset(modules)).borrowed.values())
        return digest([Digests(by_name=False).of(value), files])[:16]


class _ModuleFinder(pickles.Pickler, pickling.ModuleFinder):
    pass


def _no_import_finds(name: str) -> bool:
    """Say whether a module is loaded in a way that a worker cannot repeat, as from a file's path."""
    if name not in sys.modules or name in ("__main__", *sys.stdlib_module_names):
        return False
    return not any(finder.find_spec(name, None) for finder in sys.meta_path)


def check_items(items: Sequence[Any]) -> None:
    """Raise BadInput for the first item that cannot be pickled."""
    for index, item in enumerate(items):
        try:
            pickles.sent(item)
        except Exception as error:
            raise BadInput(f"{named(index, item)} cannot be pickled: {error}") from None


def named(index: int, item: Any) -> str:
    short = reprlib.Repr()
    short.maxstring = short.maxother = 100
    short.maxdict = 6
    return f"item {index} ({values.printable(' '.join(short.repr(item).splitlines()), keep='')})"


def submit(
    job: StoredJob,
    function: Function,
    batches: Sequence[tuple[list[bytes], list[Any]]],
    files_url: bytes,
    *,
    results: str,
    retries: int,
    timeout: float | None,
) -> None:
    """Store and queue the job. Each batch is given as its keys and its items."""
    stores, parts = job.stores, list[Part]()

    def noted(data: bytes) -> bytes:
        start = parts[-1].start + parts[-1].size if parts else 0
        parts.append(Part(start, len(data), hashlib.sha256(data).digest()))
        return data

    pickled = map(noted, function.pickles(items for _, items in batches))
    stores.open_files(os.fsdecode(files_url)).put(pickles_name(job.id), pickled)
    call = Call(
        function=parts[0],
        code=function.versions | function.variable_versions,
        retries=retries,
        timeout=timeout,
        results=results,
        batches=sum(bool(keys) for keys, _ in batches),
    )
    code = replace(function.code, body=dump(call))
    spec = Spec(
        id=job.id,
        created=stores.status.now(),
        fingerprint=job.id,
        code=imports.with_spares(code) if stores.is_shared else code,
        side_files={},
        settings=Settings(),
        stages=[Stage("map", 0, len(batches))],
        output=os.path.join(files_url, results.encode()),
        files_url=files_url,
        cwd=os.getcwdb(),
        python_path=[os.fsencode(os.path.abspath(path)) for path in sys.path],
        attended=True,
        host=socket.gethostname(),
        installed=packages.installed() if code.packages else [],
        imports=packages.importable(code.packages),
        python=compatibility.PYTHON,
    )
    tasks = [
        MapInput(items=dump(Batch(part, keys))) for part, (keys, _) in zip(parts[1:], batches, strict=True)
    ]
    # A second attempt at a slow batch would repeat the function's side effects.
    job.create(spec, tasks, Limits(task_timeout=0.0, second_attempts=False))
    job.activate()
