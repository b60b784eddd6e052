"""The modules beside a task's file belong to its version."""

from support import wait_until

import p2pmr

TASK = """
import p2pmr

class Rate(p2pmr.Task):
    name = "rate"

    def map(self, ctx):
        import task_rates
        return task_rates.RATE

    def reduce(self, ctx, acc, value):
        return acc + value
"""


def folder_with(folder, rate):
    folder.mkdir()
    (folder / "task.py").write_text(TASK)
    (folder / "task_rates.py").write_text(f"RATE = {rate}")
    return folder / "task.py"


def test_values_of_different_helpers_are_not_folded_and_an_edit_waits_for_a_restart(fleet, tmp_path):
    a = fleet.start("a", "--tasks", folder_with(tmp_path / "a", 1))
    for name, rate in {"b": 1, "c": 100}.items():
        fleet.start(name, "--tasks", folder_with(tmp_path / name, rate), "--join", a.address)
    (tmp_path / "b/task_rates.py").write_text("RATE = 5000")
    with p2pmr.Client(a.address) as client:
        wait_until(lambda: len(client.members()) == 3)
        result = client.run("rate", partial=True)
    assert (result.value, list(result.failed)) == (2, ["c"])
    assert "version" in result.failed["c"]
