"""Let each block of voxels have the memory of the one before."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
"""From glibc's malloc.h."""


def reuse_freed_memory() -> None:
    """glibc returns arrays of a few megabytes to the system, which clears them anew each time.

    That can cost more than the arithmetic on them. The setting lasts as long as the process.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_TRIM_THRESHOLD, 2**28)
        mallopt(M_ARENA_MAX, 1)
