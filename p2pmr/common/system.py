"""Which operating system this is, and which run of it."""

import os
from functools import cache

IS_MACOS = os.uname().sysname == "Darwin"


@cache
def boot_id() -> str:
    """Return a name for this kernel's run, which containers share and cloned machines do not, or ""."""
    if IS_MACOS:
        import ctypes

        text, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
        ctypes.CDLL(None).sysctlbyname(
            b"kern.bootsessionuuid", text, ctypes.byref(size), None, ctypes.c_size_t()
        )
        return text.value.decode()
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    except OSError:
        return ""
