"""The runner that `make_runner` returns.

It submits a program to the engine, works on it, and reads its output.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from p2pmr.errors import BadInput
from p2pmr.jobs.launch import run as launch_job
from p2pmr.jobs.workers.engine import Engine, Placement
from p2pmr.mrjob import counters, launch
from p2pmr.mrjob.counters import Counters
from p2pmr.mrjob.definition import JobDefinition
from p2pmr.process.resources import cores

if TYPE_CHECKING:
    from p2pmr.jobs.handle import JobHandle


class Runner:
    def __init__(self, job: JobDefinition) -> None:
        self._job, self._options = job, job.options
        self._prepared = prepared = launch.prepared(job)
        if prepared.launch.runs_scripts or any(prepared.for_hadoop):
            from p2pmr.mrjob import hadoop

            self._prepared = hadoop.applied(job, prepared)
        self._launch, self._files = self._prepared.launch, self._prepared.files
        self._cleanup = contextlib.ExitStack()
        self._handle: JobHandle | None = None
        self._counters: list[Counters] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup()

    def run(self) -> None:
        """Run the job to its end.

        Raises JobFailed, with the record and the traceback, if a task keeps failing.
        """
        if self._handle:
            raise BadInput("this runner has run already")
        if self._options.keep_going and not self._options.output_dir:
            raise BadInput("--keep-going needs -o FOLDER, which keeps the job for `p2pmr job retry`")
        engine = "local" if self._options.runner == "inline" else self._options.runner
        placement = Placement(
            engine, self._options.num_cores, self._options._pool_peer, self._options._pool_on
        )
        handle = launch_job(placement.reading(self._options.args), self._submit, self._finish)
        if self._options.output_dir:  # until now it was kept, for the same command to resume
            self._cleanup.callback(handle.remove)

    def cat_output(self) -> Iterator[bytes]:
        return self._started().text()

    def get_output_dir(self) -> str:
        return os.fsdecode(self._started().stored_job.spec.output)

    def counters(self) -> list[Counters]:
        """Return each step's counters by group and name.

        After a failure, they are those of the tasks that succeeded.
        """
        return self._counters

    def report(self) -> str:
        """Return what the tasks printed, and the counters."""
        handle = self._started()
        heading = f"job {handle.id}\n" if self._options.verbose else ""
        return heading + handle.logs() + counters.text(self.counters())

    def cleanup(self) -> None:
        """Delete all but the folder that --output-dir names."""
        self._cleanup.close()

    def _started(self) -> "JobHandle":
        if not self._handle:
            raise BadInput("call run() first")
        return self._handle

    def _finish(self, handle: "JobHandle", engine: Engine) -> None:
        self._handle = handle
        if not self._options.output_dir:
            self._cleanup.callback(handle.remove)
        try:
            handle.finish_with(engine)
        finally:
            groups = handle.counters().items()
            counts = (((group, name), n) for group, names in groups for name, n in names.items())
            self._counters = counters.by_step(counts, len(self._launch.plans))

    def _submit(self) -> "JobHandle":
        # Imported while the workers start.
        from p2pmr.jobs import api, peer_inputs
        from p2pmr.jobs.inputs import listed, total_weight
        from p2pmr.jobs.lifecycle import pool_input
        from p2pmr.jobs.options import Options
        from p2pmr.jobs.publishing.publish import OutputExists
        from p2pmr.jobs.state.records import Settings
        from p2pmr.mrjob.engine_job import EngineJob, reducers

        program, last = type(self._job), self._launch.plans[-1]
        try:
            temporary = tempfile.TemporaryDirectory(prefix="p2pmr-", dir=self._options.local_tmp_dir or None)
            scratch = Path(self._cleanup.enter_context(temporary))
            inputs, side_files = self._inputs(scratch), self._linked_files(scratch)
        except OSError as error:
            raise BadInput(f"cannot write {error.filename or 'a temporary file'}: {error.strerror}") from None
        workers = self._options.num_cores or cores()
        form: Any = "bytes" if self._launch.plans[0].reads_files else "lines"
        defaults: dict[str, Any] = {
            "task_timeout": 0,
            "second_attempts": not self._options.no_second_attempts,
            "alive": bool(self._options._pool_alive),
        }
        if self._options._pool_peer_wait is not None:
            defaults["peer_wait"] = self._options._pool_peer_wait
        options = Options(
            sorted=last.shuffles and not self._launch.in_lines,
            side_files=side_files,
            input_format=form,
            keep_going=self._options.keep_going,
            **{**defaults, **self._prepared.options},
        )
        here, settings = (
            [path for path in inputs if not peer_inputs.is_on_peers(path)],
            Settings(input_format=form),
        )
        size = total_weight(listed(here, settings)[0]) if here else 0
        if on_peers := peer_inputs.patterns_in(inputs):
            size += total_weight(pool_input.listed(on_peers, settings, options, 0).pieces)
        if ignored := self._prepared.ignored:
            self._tell(f"ignored, as they only tune Hadoop: {', '.join(ignored)}")
        # In the program's module, so that the engine takes along the modules that it imports.
        facts = {"__module__": program.__module__, "launch": self._launch, "workers": workers}
        facts |= {"partitions": reducers(size, workers), "is_resumable": bool(self._options.output_dir)}
        job = type(program.__name__, (EngineJob,), facts)
        output = self._options.output_dir or scratch / "output"
        try:
            return api.store_job(job, inputs, None, output, None, options, attended=True, tell=self._tell)
        except OutputExists:  # its advice, --overwrite, is no option here
            raise BadInput(f"the output {output} is not an empty folder; remove it or name another") from None

    def _tell(self, note: str) -> None:
        self._job._report(f"{note}\n")

    def _inputs(self, scratch: Path) -> list[str]:
        paths = [path.removeprefix("file://") for path in self._options.args or ["-"]]
        if "-" in paths:
            with (scratch / "STDIN").open("wb") as copy:
                copy.writelines(self._job.stdin)
        return [str(scratch / "STDIN") if path == "-" else path for path in paths]

    def _linked_files(self, scratch: Path) -> list[Path]:
        """Return links to the job's files under the names that tasks know, since the engine goes by base
        names.
        """
        folder = scratch / "files"
        folder.mkdir()
        for name, path in self._files.items():
            (folder / name).symlink_to(path)
        return [folder / name for name in self._files]
