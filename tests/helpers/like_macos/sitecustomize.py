"""With this folder in PYTHONPATH, every Python process has only what it would have on macOS."""

import ctypes
import errno
import fcntl
import os
import resource
import select
import signal
import socket
import sys
import time
from types import SimpleNamespace

LINUX_ONLY = {
    os: """pidfd_open memfd_create waitid sched_getaffinity sched_setaffinity posix_fadvise
        posix_fallocate fdatasync pipe2 eventfd splice copy_file_range getxattr setxattr listxattr removexattr
        getrandom getresuid setresuid unshare setns timerfd_create O_PATH O_TMPFILE O_NOATIME O_DIRECT""",
    fcntl: "F_SETSIG F_SETLEASE F_SETPIPE_SZ F_GETPIPE_SZ F_ADD_SEALS FICLONE",
    resource: "prlimit RUSAGE_THREAD",
    select: "epoll",
    signal: "sigtimedwait sigwaitinfo pidfd_send_signal SIGRTMIN SIGPWR",
    socket: """SO_PEERCRED SO_PASSCRED SOCK_CLOEXEC SOCK_NONBLOCK MSG_CMSG_CLOEXEC MSG_MORE TCP_KEEPIDLE
        TCP_USER_TIMEOUT TCP_CORK TCP_QUICKACK""",
    time: "CLOCK_BOOTTIME pthread_getcpuclockid",
}
BOOT = "5E1F0C1A-7B0D-4C55-9E0B-3A6C2D9F8E41"


def refuse_folders_of_linux(path):
    """psutil alone may look there, in place of the calls that it makes on macOS."""
    if isinstance(path, str | bytes | os.PathLike) and os.fsdecode(path).startswith(
        ("/proc", "/sys", "/dev/shm")
    ):
        frame = sys._getframe()
        while frame and not frame.f_globals.get("__name__", "").startswith("psutil"):
            frame = frame.f_back
        if not frame:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def audit(event, args):
    if event in ("open", "os.listdir", "os.scandir"):
        refuse_folders_of_linux(args[0])
    elif event == "socket.bind":
        address = args[1]
        if isinstance(address, str | bytes):
            assert len(address) < 104 and not os.fsencode(address).startswith(b"\0"), address
        else:
            assert address[0] == "127.0.0.1" or not address[0].startswith("127."), address


def guarded(call):
    def without_folders_of_linux(path, *args, **options):
        refuse_folders_of_linux(path)
        return call(path, *args, **options)

    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if call in able:
            able.add(without_folders_of_linux)
    return without_folders_of_linux


def sysctlbyname(name, text, *_):
    assert name == b"kern.bootsessionuuid"
    text.value = BOOT.encode()


def library(name, *args, load=ctypes.CDLL, **options):
    return load(name, *args, **options) if name else SimpleNamespace(sysctlbyname=sysctlbyname)


def usage_in_bytes(who, getrusage=resource.getrusage):
    usage = getrusage(who)
    return resource.struct_rusage((*usage[:2], usage.ru_maxrss * 1024, *usage[3:]))


def pretend():
    for module, names in LINUX_ONLY.items():
        for name in names.split():
            vars(module).pop(name, None)
    if sys.version_info >= (3, 13):
        os.process_cpu_count = os.cpu_count
    sys.addaudithook(audit)
    os.stat, os.lstat, os.readlink = map(guarded, (os.stat, os.lstat, os.readlink))
    darwin = os.uname_result(("Darwin", *os.uname()[1:]))
    os.uname, ctypes.CDLL, resource.getrusage = lambda: darwin, library, usage_in_bytes


if __name__ == "sitecustomize":
    pretend()
