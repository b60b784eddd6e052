"""What importing a part of the package loads."""

import subprocess
import sys


def test_the_node_does_not_load_the_reader():
    code = "import sys, p2pmr.queries.node.node; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "p2pmr.files.shared.folders" in loaded
    assert not {"p2pmr.files.reader", "p2pmr.files.listing", "p2pmr.files.text"}.intersection(loaded)
