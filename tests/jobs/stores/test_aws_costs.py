"""What DynamoDB bills for, and a table that takes its time to go."""

import os
from pathlib import Path

import pytest
from billing import Meter, units_of_looks
from job_helpers import lines, parts, run_here, thorough, write
from proxy import json_error, json_reply

import p2pmr
from p2pmr.jobs.stores import open_stores
from p2pmr.jobs.stores.aws import Resources

pytestmark = pytest.mark.slow


def test_a_look_at_a_sorted_job_does_not_pay_for_its_samples(aws, proxy):
    proxy.usual = meter = Meter()
    units = units_of_looks(Path("sort"), aws, meter, maps=5, reducers=100)
    assert max(units.values()) < 25  # the samples of one map are 20 units


def test_listing_long_commits_and_phases_costs_as_little_as_short_ones(aws, proxy):
    proxy.usual = meter = Meter()
    status = open_stores(aws).status
    records = {f"{kind}/{number}": os.urandom(50_000) for kind in ("commit", "phase") for number in range(9)}
    for key, value in records.items():
        status.put_if_absent("job", key, value)
    meter.clear()
    assert status.keys("job", "commit/") + status.keys("job", "phase/") == list(records)
    assert meter.read_units == 5
    proxy.counts.clear()
    assert status.scan("job", "commit/") | status.scan("job", "phase/") == records
    assert proxy.counts == {"Query": 7}


def test_the_samples_still_balance_the_parts(aws):
    write("in", "".join(f"{number * 7 % 400:03}\n" for number in range(400)))
    run_here("sort", "in", store=aws, lines_per_task=100, reducers=4)
    assert [part.count(b"\n") for part in parts()] == [100] * 4


class SlowDeletion:
    """A table that is described as DELETING some times, and meanwhile answers or not."""

    def __init__(self, answers):
        self.answers, self.deletion, self.left = answers, None, 3

    def __call__(self, request):
        if request.operation == "DeleteTable" and self.left:
            self.deletion = request
            return json_reply({})
        if not self.deletion or not self.left:
            return request.forward()
        if request.operation == "DescribeTable":
            self.left -= 1
            if not self.left:
                self.deletion.forward()
            return json_reply({"Table": {"TableStatus": "DELETING"}})
        if request.operation == "CreateTable":
            return json_error("ResourceInUseException")
        is_refused = request.operation in ("GetItem", "PutItem", "Query") and not self.answers
        return json_error("ResourceNotFoundException") if is_refused else request.forward()


@pytest.mark.parametrize(
    ("answers", "is_interrupted"), [(True, True), (False, True), thorough(True, False), (False, False)]
)
def test_a_job_just_after_the_store_was_removed(aws, proxy, monkeypatch, answers, is_interrupted):
    p2pmr.submit_job("wordcount", write("in", "a\n"), "old", store=aws).cancel()
    proxy.usual = deletion = SlowDeletion(answers)
    resources = Resources(aws)
    if is_interrupted:
        monkeypatch.setattr(resources.status, "destroy", lambda: resources.status._call("delete_table"))
    resources.remove()
    assert deletion.left == (3 if is_interrupted else 0)
    handle = run_here("wordcount", "in", store=aws)
    assert (lines(), [job.id for job in p2pmr.list_jobs(aws)], deletion.left) == (["a\t1"], [handle.id], 0)
