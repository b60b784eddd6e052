"""Runs one attempt at a task. It touches only its input and the file store; the worker commits the result."""

import hashlib
import pickle
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from p2pmr import values
from p2pmr.common import loading
from p2pmr.errors import BadInput, StoreError
from p2pmr.files import urls
from p2pmr.jobs import edits
from p2pmr.jobs.adapters import columns, indexes, pairs, reductions
from p2pmr.jobs.adapters.reductions import Pairs, Sink, as_pair, as_pairs, generating, is_rows, optional
from p2pmr.jobs.attempt_context import BadRecord, Context
from p2pmr.jobs.attempts import csv_rows, outputs, reading, results, used_columns
from p2pmr.jobs.attempts.low_level_job import LowLevelJob
from p2pmr.jobs.job import Job, Method, Step
from p2pmr.jobs.programs import program, stored_names
from p2pmr.jobs.publishing import open_output, publish
from p2pmr.jobs.state.progress import Failure
from p2pmr.jobs.state.records import Commit
from p2pmr.jobs.transfers import Damaged, file_checksum

_LARGE_PART_BYTES = 4 << 20
_MAY_CHANGE = (list, dict, set, tuple, bytearray, np.ndarray)
"""The types that a mapper may change after it has yielded them, which must therefore be copied."""


class Outdated(BadInput):
    """The task cannot go on from what an earlier release committed."""


def run(
    context: Context,
    job_class: type[Job],
    side_files: Mapping[str, str],
    reseed: Callable[[bytes], None] = lambda key: None,
) -> Commit:
    """Run the attempt, and return what the worker is to commit. `workers/child.py` calls this."""
    began, stage, commit = time.perf_counter(), context.stage, context.commit
    if any(made.version == 1 for made in context.assignment.upstream):
        _refuse_older_forms(context, job_class, side_files)
    edits.check(context.assignment.suspects, context.settings, context.tick)
    if task := context.assignment.input:
        commit.input_stamp = edits.stamp(task)
    with context.cleanup:
        if stage.kind == "publish":
            _publish(context)
        else:
            job = program.instance(job_class, values.decode(context.settings.args), side_files)
            context.workspace = job._workspace
            job.task_id, job.reducers = context.assignment.task, stage.partitions
            if task and task.peer:
                job.peer = task.peer
            identity = f"{context.settings.seed}/{stage.step}/{stage.kind}/{job.task_id}"
            job.seed = int.from_bytes(hashlib.sha256(identity.encode()).digest()[:4])
            job.random.seed(identity)
            reseed(identity.encode())
            tables = results.Tables(context)
            context.workspace.write = tables.write
            if isinstance(job, LowLevelJob):
                job.attempt(context)
            elif stage.kind == "map":
                _map(context, job, job.steps()[stage.step], tables)
            else:
                _reduce(context, job.steps()[stage.step], tables)
            tables.finish()
            _prepare_export(context)
    if task:
        commit.input_checksum = context.checksums.of_task(task)
    for (group, name), count in context.workspace.counters.items():
        counters = commit.counters.setdefault(_label(group), {})
        counters[_label(name)] = counters.get(_label(name), 0) + count
        if isinstance(count, int) and abs(count) >= 1 << 63:
            raise BadInput(f"the counter {_label(name)!r} does not fit in 64 bits")
    commit.timers = {_label(name): seconds for name, seconds in context.workspace.timers.items()}
    commit.seconds = time.perf_counter() - began
    return commit


def _prepare_export(context: Context) -> None:
    """Tell the store which large files of this task will be synced in the output's folder."""
    if not urls.scheme_of(context.spec.output):
        commit = context.commit
        for blob in filter(None, chain([commit.part], *(table.files.values() for table in commit.tables))):
            if blob.size >= _LARGE_PART_BYTES:
                context.files.prepare_export(blob.name)


def _refuse_older_forms(context: Context, job_class: type[Job], side_files: Mapping[str, str]) -> None:
    """Raise Outdated if this job cannot go on from what format version 1 committed.

    Version 1 made text of a batch's times and decimals, gave its keys other bytes, and lost Counters.
    """
    if issubclass(job_class, LowLevelJob) or stored_names.is_ours(job_class.__module__):
        return
    code = context.spec.code
    steps = program.instance(job_class, values.decode(context.settings.args), side_files).steps()
    may_count = code.borrowed or any(b"Counter" in source for source in (code.body, *code.modules.values()))
    if may_count or any(step.batch_mapper for step in steps):
        raise Outdated("an earlier release began this job and gave its values another form, so it is redone")


def failure(context: Context, error: BaseException) -> Failure:
    """Return the record of an attempt that raised `error`."""
    if isinstance(error, Outdated):
        return Failure(str(error), outdated=True)
    if isinstance(error, Damaged):
        return Failure(str(error), error.name)
    message = loading.explain(error)
    if context.where and not isinstance(error, BadRecord | StoreError):
        with suppress(Exception):
            message = f"{_label(context.where())}:\n{message}"
    if spelling := context.other_spelling(error, may_guess=True):
        message += f"\n{_label(spelling)}"
    return Failure(message, is_fatal=isinstance(error, edits.Edited))


def _label(name: Any) -> str:
    return str(name).encode(errors="backslashreplace").decode()


def _map(context: Context, job: Job, step: Step, tables: results.Tables) -> None:
    context.activity = "mapping"
    sink: Sink
    coded = False
    if not context.stage.partitions:
        sink = _result_sink(context, tables, step)
    elif columns.stays_in_arrow(step):
        sink = columns.ColumnShuffle(context, step)
        coded = sink.takes_coded_keys
    else:
        sink = pairs.PairShuffle(context, step, reductions.reduction(step))
    if step.batch_mapper:
        calls = _batch_calls(context, job, generating(step.batch_mapper))
    else:
        calls = _mapper_calls(context, job, step)
    first = [optional(step.mapper_init), _choose_columns(context, step, coded)]
    emitted = chain.from_iterable(chain(first, calls, [optional(step.mapper_final)]))
    if step.batch_mapper:
        for item in emitted:
            indexes.check(item)
            if isinstance(sink, results.Results) and is_rows(item):
                sink.add([item])
            else:
                sink.add_columns(*columns.normalized(item, coded=coded))
    else:
        sink.add(emitted if isinstance(sink, results.Results) else as_pairs(emitted))
    sink.finish()


def _choose_columns(context: Context, step: Step, coded: bool) -> Pairs:
    """Note which columns to parse. This follows `mapper_init`, which may give the mapper more to call."""
    task, mapper = context.assignment.input, step.batch_mapper or step.mapper
    if task and mapper and all(piece.schema is None for piece in task.pieces):  # none is another job's part
        used = used_columns.of(mapper, 0 if step.batch_mapper else 1)
        context.commit.used_columns = context.checksums.columns = used
        if used and coded:
            context.coded_columns = used_columns.only_yielded(mapper)
    yield from ()


def _mapper_calls(context: Context, job: Job, step: Step) -> Iterator[Pairs]:
    """Return the mapper's generator for each record. No Python code of ours runs between two records."""
    mapper = generating(step.mapper) if step.mapper else None

    def by_chunk() -> Iterator[Iterator[Pairs]]:
        chunks = reading.from_previous_step(context) if context.stage.step else reading.chunks(context)
        for chunk in context.read_ahead(chunks):
            job.source = chunk.source
            context.commit.records_in += len(chunk.values)
            names = _spellings(context, chunk.source)
            records = context.track(
                csv_rows.renamed(chunk.values, names) if names else chunk.values, chunk.name
            )
            if mapper is None:
                yield iter([zip(chunk.all_keys(), records, strict=False)])
            elif context.settings.skip_bad_records:
                yield map(partial(_all_or_nothing, context, mapper), chunk.all_keys(), records)
            else:
                yield map(mapper, chunk.all_keys(), records)
            context.where = None

    return chain.from_iterable(by_chunk())


def _all_or_nothing(context: Context, mapper: Method, key: Any, value: Any) -> Pairs:
    """Return all that a record yields and write its side outputs, or do neither if the mapper fails."""
    workspace, aside = context.workspace, []
    write, workspace.write = workspace.write, lambda name, row: aside.append((name, _kept(row)))
    try:
        made = [_kept(item) if is_rows(item) else _kept_pair(*as_pair(item)) for item in mapper(key, value)]
    except MemoryError:
        raise
    except Exception as error:
        # With another spelling, all of that file's records would be skipped.
        if _is_in_the_code(error) or context.other_spelling(error):
            raise
        assert context.where is not None
        context.commit.records_failed += 1
        context.bad_record(context.where, f"{type(error).__name__}: {error}")
        return ()
    finally:
        workspace.write = write
    for name, row in aside:
        assert write is not None
        write(name, row)
    return made


def _kept(item: Any) -> Any:
    return _copy(item) if isinstance(item, _MAY_CHANGE) else item


def _kept_pair(key: Any, value: Any) -> tuple[Any, Any]:
    return key, _copy(value) if isinstance(value, _MAY_CHANGE) else value


def _is_in_the_code(error: Exception) -> bool:
    """Say whether an error is one that no record causes. A record may well leave a local variable unset."""
    if isinstance(error, AttributeError):
        return isinstance(error.obj, ModuleType)
    return isinstance(error, NameError | ImportError) and not isinstance(error, UnboundLocalError)


def _copy(item: Any) -> Any:
    try:
        return pickle.loads(pickle.dumps(item))  # several times quicker
    except Exception:  # a `defaultdict` with a lambda, or a class that no import finds, is no bad record
        return deepcopy(item)


def _batch_calls(context: Context, job: Job, mapper: Method) -> Iterator[Pairs]:
    batches = (
        map(reading.as_batch, reading.from_previous_step(context))
        if context.stage.step
        else reading.batches(context)
    )
    for batch in context.read_ahead(batches):
        job.source = batch.source
        context.commit.records_in += batch.records
        context.tick()
        context.where = (lambda: f"a batch from {job.source}") if batch.source else None
        data = batch.data
        if names := _spellings(context, batch.source):
            data = data.rename_columns([names.get(name, name) for name in data.column_names])
        yield mapper(data)
        context.where = None


def _spellings(context: Context, source: str | None) -> dict[str, str]:
    """Return the names to give to those columns of a CSV file that the first file has in another case."""
    header = context.headers.get(source or "", [])
    for path, first in context.spec.csv_headers.items() if header else ():
        if names := csv_rows.spellings(header, first):
            context.headers[path] = list(first)
            return names
        if set(header) == set(first):
            break
    return {}


def _reduce(context: Context, step: Step, tables: results.Tables) -> None:
    context.activity = "merging and reducing"
    sink = _result_sink(context, tables, step)
    sink.add(optional(step.reducer_init))
    if not step.reducer:  # the combiner stands in for it
        sink.add(optional(step.combiner_init))
    if columns.stays_in_arrow(step):
        for key, value in columns.reduced(context, step):
            sink.add_columns(key, value)
    else:
        with reductions.exact_sums(step):
            sink.add(pairs.reduced(context, reductions.reduction(step)))
    if not step.reducer:
        sink.add(optional(step.combiner_final))
    sink.add(optional(step.reducer_final))
    sink.finish()


def _result_sink(context: Context, tables: results.Tables, step: Step) -> Sink:
    if context.spec.stages[context.assignment.stage + 1].kind != "publish":
        return outputs.NextStepOutput(context)
    return results.Results(context, tables, step)


def _publish(context: Context) -> None:
    context.activity = "placing the parts"
    parts = _parts(context)
    names = list(parts)

    def progress(activity: str) -> None:
        context.activity = activity
        context.tick()

    output = open_output(context.spec.output, progress)
    output.publication = publication = context.assignment.publication

    def fetch(number: int, path: Path) -> None:
        if publication.failures and context.files.read(
            publish.fence(context.spec.id, publication.name), 0, 1
        ):
            raise BadInput("another worker has published the output")
        blob, finish = parts[names[number]]
        if blob:
            context.files.export(
                blob.name, path, publish.byte_reporter(progress, "fetching", path.name, blob.size)
            )
            checked = publish.byte_reporter(progress, "checking", path.name, blob.size)
            if file_checksum(path, checked) != (blob.size, blob.checksum):
                raise Damaged(blob.name)
        context.tick()
        if finish:
            finish(path)

    try:
        output.publish(publication.name, names, fetch, context.assignment.limits.overwrite, context.scratch)
        context.commit.stamp = output.stamp()
    except OSError as error:
        raise BadInput(f"cannot write the output {output.location}: {error.strerror}") from None


def _parts(context: Context) -> dict[str, publish.Part]:
    """Return all files of the output by path: those of its tables, and those with pairs."""
    commits, parts = context.assignment.upstream, {}
    if context.assignment.side_outputs or any(commit.tables for commit in commits):
        from p2pmr.jobs.attempts import table_parts

        parts = table_parts.planned(context)
        if any(not table.name for table in context.commit.published):
            return parts  # a task that yielded nothing has left an empty part for pairs
    named = publish.parts_by_name(commits, context.settings)
    if context.settings.format != "parquet":
        return parts | {name: publish.Part(commit.part) for name, commit in named.items()}
    from p2pmr.jobs.attempts import parquet

    schema = parquet.schema_of_all(commit.schema for commit in named.values())
    common, conform = schema.serialize().to_pybytes(), partial(parquet.conform, context, schema=schema)
    return parts | {
        name: publish.Part(commit.part, None if commit.schema == common else conform)
        for name, commit in named.items()
    }
