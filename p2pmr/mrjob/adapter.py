"""An mrjob program as a `p2pmr.Job`. Each mapper, combiner and reducer has an instance of its own."""

import os
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, ClassVar

from p2pmr.bulk.calling import generating, optional, unchanged
from p2pmr.files.urls import qualified
from p2pmr.job import Job, Method, Step
from p2pmr.mrjob import compat, wires
from p2pmr.mrjob.job import Host, MRJob
from p2pmr.mrjob.launch import Launch
from p2pmr.mrjob.wires import Pairs


class Adapter(Job):
    launch: ClassVar[Launch]
    inputs_as_given = True
    _module: ClassVar[str] = ""

    def steps(self) -> list[Step]:
        return [self._step(number) for number in range(len(self.launch.shapes))]

    def _step(self, number: int) -> Step:
        shape, mapping = self.launch.shapes[number], _Mapping(self, number)
        parts: dict[str, Any] = {}
        if shape.maps:
            parts |= {"chunk_mapper": mapping.chunk, "mapper_final": mapping.finish}
        if shape.combines and shape.reduces:
            parts |= _Reducing(self, number, "combiner", mapping).parts("combiner") | {
                "always_combines": True
            }
        if shape.combines or shape.reduces:
            # A lone combiner sees each value once, as it would in mrjob with one map task.
            parts |= _Reducing(self, number, "reducer" if shape.reduces else "combiner").parts("reducer")
            parts |= {
                "partitions": shape.reducers,
                "order_by": wires.encoded_order if shape.orders_values else None,
            }
        return Step(**parts)

    def program(self, step: int, role: str) -> MRJob:
        """A new instance, in the surroundings that mrjob gives a task."""
        launch = self.launch
        for name in chain.from_iterable(shape.environment for shape in launch.shapes):
            os.environ.pop(name, None)
        for name in compat.variables({compat.INPUT_FILE[0]: ""}):
            os.environ.pop(name, None)
        facts = {
            compat.INPUT_FILE[0]: self.source and qualified(self.source, "file://", launch.folder),
            compat.PARTITION[0]: self.task_id,
            compat.IS_MAP[0]: role != "reducer",
        }
        os.environ.update(compat.variables(facts) | dict(launch.shapes[step].environment))
        if MRJob._host is None and (copies := list(self._workspace.side_files.values())):
            os.chdir(os.path.dirname(copies[0]))
            sys.path.insert(0, os.getcwd())
        sys.argv, MRJob._host = list(launch.argv), Host(self, step, launch.file_names)
        if launch.is_imported and Adapter._module and role != "combiner":
            # What an earlier task left in the program's globals or on its class must not count again.
            sys.modules.pop(Adapter._module, None)
        program: type[MRJob] = launch.load()
        Adapter._module = program.__module__
        return program()

    def is_last(self, step: int) -> bool:
        return step == len(self.launch.shapes) - 1


def _same_pair(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    yield key, value


class _Mapping:
    """mrjob starts a mapper for each file, so one is started for each here too, even within one task."""

    def __init__(self, job: Adapter, number: int) -> None:
        self._job, self._number = job, number
        self._is_started = False
        self._source: str | None = None
        self.wire: wires.Wire | None = None
        """Shared with the combiner, which reads what it wrote."""

    def chunk(self, keys: Iterator[Any], values: Iterator[Any]) -> Pairs:
        return chain.from_iterable(self._stretches(keys, values))

    def finish(self) -> Pairs:
        if not self._is_started:
            yield from self._start()
        yield from self._write(optional(self._final))

    def _stretches(self, keys: Iterator[Any], values: Iterator[Any]) -> Iterator[Pairs]:
        if self._is_started and self._source != self._job.source:
            yield self.finish()
            self._is_started = False
        if not self._is_started:
            yield self._start()
        if self._number:
            calls = wires.wire(self._protocol).mapped(self._mapper, keys, values)
        else:
            calls = wires.mapped_input(self._protocol, self._mapper, values)
        yield self._write(chain.from_iterable(calls))

    def _start(self) -> Pairs:
        job, number = self._job, self._number
        program, shape = job.program(number, "mapper"), job.launch.shapes[number]
        self._is_started, self._source = True, job.source
        first, mapper, self._final = list(program.steps())[number].methods("mapper")
        self._mapper = generating(mapper or _same_pair)
        self._protocol = program.internal_protocol() if number else program.input_protocol()
        is_last = job.is_last(number) and not shape.reduces
        written = program.output_protocol() if is_last else program.internal_protocol()
        self.wire = self.wire or wires.wire(written, reads_own_pairs=True)
        self._write = wires.printer(written) if is_last and not shape.combines else self.wire.written
        return self._write(optional(first))


class _Reducing:
    """A reducer or a combiner. With `mapping`, it runs within that map task, anew for each buffer."""

    def __init__(self, job: Adapter, number: int, role: str, mapping: _Mapping | None = None) -> None:
        self._job, self._number, self._role, self._mapping = job, number, role, mapping
        self._sorts = bool(mapping and job.launch.shapes[number].orders_values)

    def parts(self, name: str) -> dict[str, Method]:
        return {f"{name}_init": self._start, name: self._reduce, f"{name}_final": self._finish}

    def _start(self) -> Pairs:
        program = self._job.program(self._number, "combiner" if self._mapping else "reducer")
        first, reducer, self._final = list(program.steps())[self._number].methods(self._role)
        self._reducer = reducer or unchanged
        is_last = self._job.is_last(self._number) and not self._mapping
        read = program.output_protocol if is_last and self._role == "combiner" else program.internal_protocol
        self._reduced = ((self._mapping and self._mapping.wire) or wires.wire(read())).reduced
        self._write = (
            wires.printer(program.output_protocol())
            if is_last
            else wires.wire(program.internal_protocol()).written
        )
        return self._write(optional(first))

    def _reduce(self, key: str, values: Iterable[Any]) -> Pairs:
        if self._sorts:
            items = list(values)
            if len(items) > 1:
                items.sort(key=partial(wires.encoded_order, key))
            values = iter(items)
        yield from self._write(self._reduced(self._reducer, key, values))

    def _finish(self) -> Pairs:
        return self._write(optional(self._final))
