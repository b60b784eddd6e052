"""A small shell that outlives this process, and then kills the process trees that it left behind.

It learns of the death, even by SIGKILL, from the end of its input. It freezes each tree's group at once,
which keeps the links from parent to child that `ending` follows.
"""

import contextlib
import os
import subprocess
import sys
import threading

from p2pmr.process import ending

_SCRIPT = """
exec 3<&0
{
    trap '' HUP INT TERM
    while read -r mark pid; do
        if [ "$pid" ]; then eval "p2pmr_tree_$mark=$pid"; else unset "p2pmr_tree_$mark"; fi
    done
    trees= groups=
    set -f
    for word in $(set); do
        case $word in p2pmr_tree_*=*)
            eval "pid=\\$${word%%=*}"
            word=${word#p2pmr_tree_}
            trees="$trees $pid:${word%%=*}" groups="$groups -$pid"
        esac
    done
    [ "$trees" ] || exit
    kill -s STOP -- $groups
    "$1" -P -m "$2" $trees || kill -s KILL -- $groups
} <&3 &
"""


class _Watchdog:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pipe = -1
        self._leaders: dict[str, int] = {}

    def start(self) -> None:
        """Start the shell unless it runs. Raises OSError if it cannot be started."""
        with self._lock:
            if self._pipe >= 0:
                return
            source, pipe = os.pipe()
            try:
                subprocess.call(
                    ["/bin/sh", "-c", _SCRIPT, "p2pmr-watchdog", sys.executable, ending.__name__],
                    stdin=source,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    # With no mark, it is in no tree, and so is not ended before it has done its work.
                    env={name: value for name, value in os.environb.items() if name != ending.MARK.encode()},
                    cwd="/",
                    start_new_session=True,
                )
            except BaseException:
                os.close(pipe)
                raise
            finally:
                os.close(source)
            self._pipe = pipe
            for mark, leader in self._leaders.items():
                os.write(pipe, f"{mark} {leader}\n".encode())

    def watch(self, leader: int, mark: str) -> None:
        with self._lock:
            self._leaders[mark] = leader
            self._send(f"{mark} {leader}\n")

    def forget(self, mark: str) -> None:
        with self._lock:
            if self._leaders.pop(mark, None):
                self._send(f"{mark}\n")

    def reset_after_fork(self) -> None:
        """Close a fork's copy of the pipe, or the shell would not see the original process die."""
        self._close()
        self._lock, self._leaders = threading.RLock(), {}

    def _send(self, line: str) -> None:
        try:
            os.write(self._pipe, line.encode())
        except OSError:  # it was killed, or has not been started
            self._close()
            with contextlib.suppress(OSError):  # the next child's start reports it
                self.start()

    def _close(self) -> None:
        if self._pipe >= 0:
            with contextlib.suppress(OSError):
                os.close(self._pipe)
        self._pipe = -1


watchdog = _Watchdog()
os.register_at_fork(after_in_child=watchdog.reset_after_fork)
