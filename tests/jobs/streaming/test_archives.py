"""What `-archives` unpacks, and what it refuses. The rules are the same on every Python."""

import tarfile

import pytest

from p2pmr.errors import BadInput
from p2pmr.jobs.streaming.shipping import Shipped, unpack_archive


def unpack(folder, *members):
    with tarfile.open(folder / "pack.tar", "w") as tar:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, target, 0o4777
            tar.addfile(member)
    unpack_archive(str(folder / "pack.tar"), Shipped("0", "pack", "tar"), folder / "pack")


def test_a_packed_environment_keeps_its_link_to_the_interpreter(tmp_path):
    unpack(tmp_path, ("/bin/tool", tarfile.REGTYPE, ""), ("bin/python", tarfile.SYMTYPE, "/usr/bin/python3"))
    assert str((tmp_path / "pack/bin/python").readlink()) == "/usr/bin/python3"
    assert (tmp_path / "pack/bin/tool").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize(
    "members",
    [
        [("../mine", tarfile.REGTYPE, "")],
        [("up", tarfile.SYMTYPE, ".."), ("up/mine", tarfile.REGTYPE, "")],
        [("twin", tarfile.LNKTYPE, "../mine"), ("twin", tarfile.REGTYPE, "")],
    ],
)
def test_nothing_outside_the_folder_is_touched(tmp_path, members):
    (tmp_path / "mine").write_text("kept")
    with pytest.raises(BadInput, match="outside the destination"):
        unpack(tmp_path, *members)
    assert (tmp_path / "mine").read_text() == "kept"
