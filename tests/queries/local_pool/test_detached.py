import subprocess
import sys

import psutil
import pytest

from p2pmr.common import home as home_folder
from p2pmr.queries.local_pool import detached


@pytest.mark.parametrize(("module", "is_pool"), [("p2pmr.pool.launcher", True), ("other.launcher", False)])
def test_down_ends_the_launcher_of_an_earlier_release_and_no_other_program(home, module, is_pool):
    command = [sys.executable, "-c", "print(flush=True); input()", module]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        started = psutil.Process(process.pid).create_time() - psutil.boot_time()
        record = {"launcher": process.pid, "started": started, "peers": []}
        home_folder.write_record(home_folder.make_private(home) / "pool.json", 1, record)
        assert (detached.down() is not None) == is_pool
        process.communicate(b"\n")
        assert (process.returncode != 0) == is_pool
