"""What is open on each host, and the comparison of a call with its twin in the reference directory.

Every choice is made from the seed and the reference. The mounts get only the calls that a step names, as any other
could refresh what is stale.
"""

from __future__ import annotations

import collections
import dataclasses
import errno
import os
import random
from collections.abc import Callable

from .calls import Mapping, outcome

FEATURES = {
    "links": "hard links, whose names lead to one file",
    "link-counts": "st_nlink",
    "identity": "a name and a descriptor show one inode number only if they are one file",
    "remove-open": "removing or replacing a file that is open on any host",
    "rename-open": "renaming a file that is open on any host, or its directory",
    "removed-elsewhere": "using a descriptor of a file that another host has removed or replaced",
    "renamed-elsewhere": "using a descriptor of a file that another host has renamed",
    "lost-names": "while a descriptor's file has lost its name on another host: using the old or the new name, or "
                  "turning O_APPEND off",
    "moved-locks": "sharing a lock through different names, or after a name has changed",
    "clean-listings": "a removed file that is still open leaves no hidden name in a listing",
    "directory-renames": "renaming directories",
    "mappings": "shared mappings",
    "stores": "stores to shared mappings",
    "copies": "copy_file_range and sendfile",
    "holes": "SEEK_DATA and SEEK_HOLE",
    "fallocate": "allocating space and punching holes",
}

MOUNT, REFERENCE = 0, 1  # the two sides of each call
HISTORY = 25


class Mismatch(Exception):
    def __init__(self, text: str, files: tuple[File, ...] = ()) -> None:
        super().__init__(text)
        self.files = files


@dataclasses.dataclass(eq=False)
class File:
    """An inode of the reference."""
    number: int
    history: collections.deque[str] = dataclasses.field(default_factory=lambda: collections.deque(maxlen=HISTORY))


@dataclasses.dataclass(eq=False)
class Descriptor:
    file: File
    path: str  # by which it was opened
    flags: int
    fds: list[int]  # by side, like the mappings
    mappings: list[Mapping] = dataclasses.field(default_factory=list)
    has_stores: bool = False  # since the last msync
    has_moved: bool = False  # its name has changed, or is gone
    lost_as: str = ""  # the last part of the name that another host first took from it
    was_write_only_append: bool = False  # before an F_SETFL
    is_usable: bool = True  # or only a feature that is left out could use it

    def __str__(self) -> str:
        return f"fd {self.fds[MOUNT]} (file {self.file.number})"

    @property
    def can_read(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_WRONLY

    @property
    def can_write(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_RDONLY

    @property
    def appends(self) -> bool:
        return bool(self.flags & os.O_APPEND)

    @property
    def size(self) -> int:
        return os.fstat(self.fds[REFERENCE]).st_size


@dataclasses.dataclass(eq=False)
class Host:
    name: str
    roots: tuple[str, str]  # by side
    descriptors: list[Descriptor] = dataclasses.field(default_factory=list)
    guards: list[Descriptor] = dataclasses.field(default_factory=list)  # of files that are only ever locked

    def path(self, side: int, name: str) -> str:
        return f"{self.roots[side]}/{name}"


@dataclasses.dataclass(frozen=True)
class Lock:
    descriptor: Descriptor
    kind: str


def _difference(got: object, expected: object) -> str:
    if isinstance(got, bytes) and isinstance(expected, bytes):
        at = len(os.path.commonprefix([got, expected]))
        return (f"got {len(got)} bytes, expected {len(expected)}; from byte {at} got [{got[at:at + 8].hex(' ')}], "
                f"expected [{expected[at:at + 8].hex(' ')}]")
    return f"got {_brief(got)}, expected {_brief(expected)}"


def _brief(result: object) -> str:
    return f"{len(result)} bytes" if isinstance(result, bytes) else str(result)


class Model:
    def __init__(self, seed: int, without: set[str], hosts: list[Host]) -> None:
        self.random = random.Random(seed)
        self.without = without
        self.hosts = hosts
        self.host = hosts[0]  # whose turn it is
        self.lock: Lock | None = None  # that it holds
        self.step = 0
        self.names: dict[str, File] = {}
        self.directories: list[str] = []
        self.history: collections.deque[str] = collections.deque(maxlen=HISTORY)
        self._files = 0

    def has(self, feature: str) -> bool:
        assert feature in FEATURES
        return feature not in self.without

    def new_file(self) -> File:
        self._files += 1
        return File(self._files)

    def note(self, text: str, *files: File, host: Host | None = None) -> None:
        line = f"{self.step:>8} {(host or self.host).name}: {text}"
        self.history.append(line)
        for file in set(files):
            file.history.append(line)

    def compare(self, text: str, call: Callable[[int], object], *files: File) -> None:
        """Makes the call on each side."""
        self.note(text, *files)
        got, expected = outcome(call, MOUNT), outcome(call, REFERENCE)
        if got != expected:
            raise Mismatch(f"{text}: {_difference(got, expected)}", files)

    def require(self, text: str, call: Callable[[int], object], *files: File) -> None:
        """Makes the call on the mount alone, where it must succeed and return None."""
        self.note(text, *files)
        if (got := outcome(call, MOUNT)) is not None:
            raise Mismatch(f"{text}: got {got}", files)

    def open(self, path: str, flags: int, file: File) -> Descriptor:
        """The open must be one that succeeds in the reference."""
        fds: list[int] = []
        self.compare(f"open {path} (file {file.number}) with flags {flags:#o}",
                     lambda side: fds.append(os.open(self.host.path(side, path), flags, 0o644)), file)
        return Descriptor(file, path, flags, fds)

    def sync(self, descriptor: Descriptor) -> None:
        if descriptor.has_stores:
            self.require(f"msync {descriptor}", lambda side: descriptor.mappings[side].sync(), descriptor.file)
        descriptor.has_stores = False

    def unmap(self, descriptor: Descriptor) -> None:
        self.sync(descriptor)
        while descriptor.mappings:
            descriptor.mappings.pop().close()

    def close(self, host: Host, descriptor: Descriptor) -> None:
        self.unmap(descriptor)
        self.note(f"close {descriptor}", descriptor.file, host=host)
        host.descriptors.remove(descriptor)
        os.close(descriptor.fds[REFERENCE])
        got = outcome(lambda side: os.close(descriptor.fds[side]), MOUNT)
        is_gone = not descriptor.is_usable and got == errno.errorcode[errno.ESTALE]
        if got is not None and not is_gone:
            raise Mismatch(f"close {descriptor}: got {got}", (descriptor.file,))

    def close_would_unlock(self, file: File) -> bool:
        """Closing any descriptor of a file ends the process's fcntl locks on it."""
        return self.lock is not None and self.lock.kind == "fcntl" and self.lock.descriptor.file is file

    def may_close(self, descriptor: Descriptor) -> bool:
        is_locked = self.lock is not None and self.lock.descriptor is descriptor
        return not is_locked and not self.close_would_unlock(descriptor.file)
