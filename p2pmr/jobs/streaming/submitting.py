"""Submitting a translated streaming command as a job."""

import dataclasses
import glob
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from p2pmr.errors import BadInput
from p2pmr.files.urls import scheme_of
from p2pmr.jobs import inputs
from p2pmr.jobs.handle import JobHandle
from p2pmr.jobs.lifecycle import submit
from p2pmr.jobs.lifecycle.job_request import Request
from p2pmr.jobs.publishing.publish import OutputExists
from p2pmr.jobs.state.records import Code
from p2pmr.jobs.stores import Stores
from p2pmr.jobs.streaming.streaming_job import Streaming
from p2pmr.jobs.streaming.translation import Translated

_RECURSE = "to read that too, give -D mapreduce.input.fileinputformat.input.dir.recursive=true"
_HIDDEN = ("_", ".")


def start(job: Translated, stores: Stores, *, attended: bool) -> tuple[JobHandle, str]:
    """Store the job or find it stored, and return it with anything that the user should be told."""
    if not job.options.overwrite and os.path.isdir(job.output) and not os.listdir(job.output):
        raise OutputExists(f"the output {job.output} exists; give --overwrite to replace it")
    if not job.recursive:
        _refuse_subfolders(job.inputs)
    # Side files go by their base names, which need not differ here.
    with tempfile.TemporaryDirectory() as folder:
        links = {Path(folder, item.stored_as): path for item, path in job.shipped_files.files.items()}
        for link, path in links.items():
            link.symlink_to(path)
        args = msgspec.to_builtins(job.config, builtin_types=[bytes])
        options = dataclasses.replace(job.options, args=args, side_files=list(links))
        code = Code(kind="installed", name="streaming")
        request = Request(Streaming, code, job.inputs, None, job.output, options)
        stored_job, note = submit.submit(stores, request, attended=attended)
    return JobHandle(stored_job.id, stores), note


def _refuse_subfolders(patterns: Sequence[str]) -> None:
    for pattern in patterns:
        if scheme_of(pattern):
            inputs.refuse_subfolders(pattern, _RECURSE)
        is_literal = os.path.exists(pattern)
        for folder in map(Path, [pattern] if is_literal else glob.glob(pattern)):
            if folder.is_dir() and (is_literal or not folder.name.startswith(_HIDDEN)):
                for entry in folder.iterdir():
                    if not entry.name.startswith(_HIDDEN) and entry.is_dir():
                        raise BadInput(f"the input {folder} holds the folder {entry.name}; {_RECURSE}")
