"""The logs of attempts that still run."""

import subprocess
import time

import pytest
from support import P2PMR, cli, wait_until

import p2pmr
from p2pmr.jobs.workers import live_log


@pytest.mark.parametrize(
    ("rate", "seconds", "saves"),
    [(0, 600, 0), (10**6, 1, 0), (10, 10, 9), (10**6, 600, 150)],
    ids=["quiet", "quick", "slow", "flood"],
)
def test_the_store_is_written_at_a_bounded_rate(monkeypatch, rate, seconds, saves):
    clock, saved = [0], []
    monkeypatch.setattr(live_log.time, "monotonic", lambda: clock[0])
    log = live_log.LiveLog(
        lambda most: (b"%d" % clock[0]).rjust(min(most, rate * clock[0])) * bool(rate), saved.append
    )
    for clock[0] in range(1, seconds + 1):
        log.save_if_due()
    assert len(saved) == saves
    assert sum(map(len, saved)) <= live_log.BYTES_PER_SECOND * seconds


@pytest.mark.slow
def test_job_logs_shows_a_running_task_last_and_each_line_once(tmp_path):
    gate, store = tmp_path / "go", tmp_path / "store"

    class Waits(p2pmr.Job):
        def mapper(self, key, number):
            print("began", number)
            while number == 0 and not gate.exists():
                time.sleep(0.02)
            print("ended", number)
            yield number, 1

    job = p2pmr.submit_job(Waits, items=[0, 1], output=tmp_path / "out", store=store, second_attempts=False)
    with subprocess.Popen([*P2PMR, "worker", "--until-idle", "--workers", "2", "--store", store]):
        try:
            wait_until(lambda: "began 0" in job.logs() and "ended 1" in job.logs())
            *_, heading, last = cli("job", "logs", job.id, "--store", store).stdout.splitlines()
            assert (heading.endswith(": running"), last) == (True, "began 0")
        finally:
            gate.touch()
    printed = sorted(line for line in job.logs().splitlines() if not line.startswith("=="))
    assert printed == ["began 0", "began 1", "ended 0", "ended 1"]
