"""Records say at which format they were stored."""

import msgspec
from job_helpers import write

import p2pmr
from p2pmr.jobs.state.records import Commit, dump, load


def test_a_commit_keeps_the_version_that_made_it():
    old = load(b"\x01" + msgspec.msgpack.encode({"attempt": "a"}), Commit)
    assert old.version == load(dump(old), Commit).version == 1
    assert load(dump(Commit(attempt="a")), Commit).version == 2


def test_a_new_job_is_of_a_format_that_the_first_release_refuses():
    job = p2pmr.submit_job("sort", write("in", "a"), "out").stored_job
    assert job.spec.version == job.stores.status.get(job.id, "spec")[0] == 2
