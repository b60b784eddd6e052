"""confine.py CALL,CALL... yes|no COMMAND...: systemd's SystemCallFilter and MemoryDenyWriteExecute."""

import ctypes
import errno
import os
import sys

ALLOW, FAIL = 0x7FFF0000, 0x50000 | errno.EPERM
PR_SET_MDWE = 65

if __name__ == "__main__":
    calls, denies_write_execute, *command = sys.argv[1:]
    if denies_write_execute == "yes":
        ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (1, 0, 0, 0)))  # from Linux 6.3
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(FAIL))
    for call in calls.split(","):
        seccomp.seccomp_rule_add(rules, ALLOW, seccomp.seccomp_syscall_resolve_name(call.encode()), 0)
    assert seccomp.seccomp_load(rules) == 0
    os.execv(command[0], command)
