"""System calls as a C program makes them. Python's mmap and file objects call fstat first, which renews the size."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import mmap
import os
import struct
from collections.abc import Callable

SIGBUS = "SIGBUS"
ALLOCATE, PUNCH_HOLE = 0, 3  # modes of fallocate(2)

_MS_SYNC = 4
_MAP_FAILED = ctypes.c_void_p(-1).value

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap64.restype = ctypes.c_void_p
_libc.mmap64.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.msync.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_libc.fallocate64.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]

_scratch = os.memfd_create("modelcheck")


def _check(succeeded: bool) -> None:
    if not succeeded:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def outcome(call: Callable[[int], object], side: int) -> object:
    """The result, or the name of the error."""
    try:
        return call(side)
    except OSError as error:
        return SIGBUS if error.errno == errno.EFAULT else errno.errorcode[error.errno or 0]


class Mapping:
    """A shared mapping. The kernel copies to and from it, so a fault that would raise SIGBUS gives EFAULT instead."""

    def __init__(self, fd: int, length: int, writable: bool) -> None:
        protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        self._address = _libc.mmap64(None, length, protection, mmap.MAP_SHARED, fd, 0)
        _check(self._address != _MAP_FAILED)
        self._length = length
        self._memory = memoryview((ctypes.c_char * length).from_address(self._address))

    def load(self, offset: int, length: int) -> bytes | str:
        copied = os.pwrite(_scratch, self._memory[offset:offset + length], 0)
        return os.pread(_scratch, length, 0) if copied == length else SIGBUS

    def store(self, offset: int, data: bytes) -> str | None:
        os.pwrite(_scratch, data, 0)
        copied = os.preadv(_scratch, [self._memory[offset:offset + len(data)]], 0)
        return None if copied == len(data) else SIGBUS

    def sync(self) -> None:
        _check(_libc.msync(self._address, self._length, _MS_SYNC) == 0)

    def close(self) -> None:
        _check(_libc.munmap(self._address, self._length) == 0)


def fallocate(fd: int, mode: int, offset: int, length: int) -> None:
    _check(_libc.fallocate64(fd, mode, offset, length) == 0)


def copy_range(source: int, source_offset: int, target: int, target_offset: int, length: int) -> int:
    """Both copies may be short, so they go on until the source ends."""
    done = 0
    while done < length:
        count = os.copy_file_range(source, target, length - done, source_offset + done, target_offset + done)
        if count == 0:
            break
        done += count
    return done


def send_range(source: int, source_offset: int, target: int, target_offset: int, length: int) -> int:
    os.lseek(target, target_offset, os.SEEK_SET)
    done = 0
    while done < length:
        count = os.sendfile(target, source, source_offset + done, length - done)
        if count == 0:
            break
        done += count
    return done


def read_by_sendfile(fd: int, offset: int, length: int) -> bytes:
    return os.pread(_scratch, send_range(fd, offset, _scratch, 0, length), 0)


def set_lock(fd: int, kind: str, mode: int) -> None:
    """Waits for a lock on the whole file. `kind` is flock, fcntl or ofd, and `mode` is LOCK_EX, LOCK_SH or LOCK_UN."""
    if kind == "flock":
        fcntl.flock(fd, mode)
        return
    lock_type = {fcntl.LOCK_EX: fcntl.F_WRLCK, fcntl.LOCK_SH: fcntl.F_RDLCK, fcntl.LOCK_UN: fcntl.F_UNLCK}[mode]
    command = fcntl.F_OFD_SETLKW if kind == "ofd" else fcntl.F_SETLKW
    fcntl.fcntl(fd, command, struct.pack("hhqqi4x", lock_type, os.SEEK_SET, 0, 0, 0))
