"""What a host may do in its turn. A step that finds nothing to act on does nothing, and is not counted."""

from __future__ import annotations

import dataclasses
import fcntl
import mmap
import os
import random
from collections.abc import Callable

from . import calls
from .state import MOUNT, REFERENCE, Descriptor, File, Mismatch, Model

LARGEST_FILE = 256 * 1024
MOST_DESCRIPTORS = 8  # on each host
FILE_NAMES = ("a", "b", "c")  # in each directory
DIRECTORY_NAMES = ("d1", "d2", "d3")  # one is always free
PLACEHOLDERS = (".nfs", ".fuse_hidden", ".__smb", "cifs")
OPEN_FLAGS = (os.O_RDWR, os.O_RDWR, os.O_RDWR, os.O_RDWR, os.O_RDONLY, os.O_WRONLY, os.O_WRONLY | os.O_APPEND,
              os.O_RDWR | os.O_APPEND)

_NOISE = random.Random(0).randbytes(2 * LARGEST_FILE).replace(b"\0", b"\1")  # so that a zero is always a hole's


class NothingToDo(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Step:
    run: Callable[[Model], None]
    weight: int
    features: tuple[str, ...]
    changes: bool


STEPS: list[Step] = []


def step(weight: int, *features: str,
         changes: bool = False) -> Callable[[Callable[[Model], None]], Callable[[Model], None]]:
    def register(run: Callable[[Model], None]) -> Callable[[Model], None]:
        STEPS.append(Step(run, weight, features, changes))
        return run
    return register


# Choices

def _need(condition: object) -> None:
    if not condition:
        raise NothingToDo


def _descriptor(model: Model, fits: Callable[[Descriptor], bool] = lambda _: True) -> Descriptor:
    """Often one of the locked file."""
    fitting = [each for each in model.host.descriptors if each.is_usable and fits(each)]
    _need(fitting)
    locked = [each for each in fitting if model.lock and each.file is model.lock.descriptor.file]
    return model.random.choice(locked if locked and model.random.random() < 0.4 else fitting)


def _readable(model: Model) -> Descriptor:
    return _descriptor(model, lambda each: each.can_read)


def _writable_in_place(model: Model) -> Descriptor:
    def is_out_of_reach(each: Descriptor) -> bool:
        return each.was_write_only_append and each.has_moved and not model.has("lost-names")
    return _descriptor(model, lambda each: each.can_write and not each.appends and not is_out_of_reach(each))


def _offset(model: Model, size: int) -> int:
    """Mostly within the file or near its end, and often at the edge of a page."""
    offset = model.random.randrange(size + model.random.choice((1, 1, 1, 100, 10000, 60000)))
    if model.random.random() < 0.25:
        offset -= offset % mmap.PAGESIZE
    return min(offset, LARGEST_FILE - 1)


def _length(model: Model, room: int) -> int:
    _need(room > 0)
    length = 1 + model.random.randrange(model.random.choice((16, 300, 5000, 5000, 20000, 70000)))
    if model.random.random() < 0.2:
        length += -length % mmap.PAGESIZE
    return min(length, room)


def _data(model: Model, room: int) -> bytes:
    start = model.random.randrange(LARGEST_FILE)
    return _NOISE[start:start + _length(model, room)]


def _usable_name(model: Model, name: str) -> str:
    if model.has("lost-names"):
        return name
    in_the_way = [each for each in model.host.descriptors
                  if each.lost_as and (each.file is model.names.get(name) or each.lost_as == os.path.basename(name))]
    _need(not in_the_way or model.random.random() < 0.3)
    _need(all(model.may_close(each) for each in in_the_way))
    for each in in_the_way:
        model.close(model.host, each)
    return name


def _any_name(model: Model) -> str:
    directory = model.random.choice(["", *(f"{each}/" for each in model.directories)])
    return _usable_name(model, directory + model.random.choice(FILE_NAMES))


def _existing_name(model: Model) -> str:
    _need(model.names)
    return _usable_name(model, model.random.choice(list(model.names)))


def _files_named(model: Model, name: str) -> tuple[File, ...]:
    return (model.names[name],) if name in model.names else ()


# Descriptors

@step(3, changes=True)
def open_file(model: Model) -> None:
    name = _any_name(model) if len(model.names) < 4 else _existing_name(model)
    if len(model.host.descriptors) >= MOST_DESCRIPTORS:
        oldest = _descriptor(model, model.may_close)
        model.close(model.host, oldest)
    flags = model.random.choice(OPEN_FLAGS)
    if name not in model.names:
        flags |= os.O_CREAT | model.random.choice((0, os.O_EXCL))
        model.names[name] = model.new_file()
    elif flags != os.O_RDONLY:
        flags |= model.random.choice((0, 0, 0, 0, os.O_CREAT, os.O_TRUNC))
    model.host.descriptors.append(model.open(name, flags, model.names[name]))


@step(1, changes=True)
def toggle_append(model: Model) -> None:
    it = _descriptor(model, lambda each: each.can_write)
    _need(it.appends or model.random.random() < 0.4)
    it.was_write_only_append |= it.appends and not it.can_read
    it.flags ^= os.O_APPEND
    model.compare(f"F_SETFL {it}, O_APPEND {'on' if it.appends else 'off'}",
                  lambda side: fcntl.fcntl(it.fds[side], fcntl.F_SETFL, it.flags & os.O_APPEND), it.file)


# Data

@step(20)
def read(model: Model) -> None:
    it = _readable(model)
    offset, length = _offset(model, it.size), _length(model, LARGEST_FILE)
    model.compare(f"pread {it}, {length} at {offset}", lambda side: os.pread(it.fds[side], length, offset), it.file)


def compare_contents(model: Model, name: str) -> None:
    def contents(side: int) -> bytes:
        fd = os.open(model.host.path(side, name), os.O_RDONLY)
        try:
            return os.read(fd, LARGEST_FILE + 1)
        finally:
            os.close(fd)
    model.compare(f"open, read and close {name}", contents, *_files_named(model, name))


@step(2)
def read_by_name(model: Model) -> None:
    name = _any_name(model)
    _need(name not in model.names or not model.close_would_unlock(model.names[name]))
    compare_contents(model, name)


@step(14, changes=True)
def write(model: Model) -> None:
    it = _writable_in_place(model)
    offset = _offset(model, it.size)
    data = _data(model, LARGEST_FILE - offset)
    model.compare(f"pwrite {it}, {len(data)} at {offset}", lambda side: os.pwrite(it.fds[side], data, offset), it.file)


@step(8, changes=True)
def append(model: Model) -> None:
    it = _descriptor(model, lambda each: each.can_write and each.appends)
    data = _data(model, LARGEST_FILE - it.size)
    model.compare(f"append {len(data)} to {it} at {it.size}, and tell the position",
                  lambda side: (os.write(it.fds[side], data), os.lseek(it.fds[side], 0, os.SEEK_CUR)), it.file)


@step(6, changes=True)
def truncate(model: Model) -> None:
    it = _descriptor(model, lambda each: each.can_write)
    size = _offset(model, it.size)
    model.compare(f"ftruncate {it} from {it.size} to {size}", lambda side: os.ftruncate(it.fds[side], size), it.file)


@step(1, changes=True)
def truncate_by_name(model: Model) -> None:
    name, size = _existing_name(model), _offset(model, 20000)
    model.compare(f"truncate {name} to {size}", lambda side: os.truncate(model.host.path(side, name), size),
                  model.names[name])


@step(2, "fallocate", changes=True)
def fallocate(model: Model) -> None:
    it = _writable_in_place(model)
    mode = model.random.choice((calls.ALLOCATE, calls.PUNCH_HOLE, calls.PUNCH_HOLE))
    offset = _offset(model, it.size)
    length = _length(model, LARGEST_FILE - offset)
    model.compare(f"{'punch' if mode == calls.PUNCH_HOLE else 'allocate'} {it}, {length} at {offset}",
                  lambda side: calls.fallocate(it.fds[side], mode, offset, length), it.file)


@step(6, "copies", changes=True)
def copy(model: Model) -> None:
    source, target = _readable(model), _writable_in_place(model)
    source_offset, target_offset = _offset(model, source.size), _offset(model, target.size)
    length = _length(model, LARGEST_FILE - target_offset)
    if source.file is target.file:
        length = min(length, abs(source_offset - target_offset), source.size - source_offset)
        _need(length > 0)
    name, call = model.random.choice((("copy_file_range", calls.copy_range), ("sendfile", calls.send_range)))
    model.compare(f"{name} {length} from {source} at {source_offset} to {target} at {target_offset}",
                  lambda side: call(source.fds[side], source_offset, target.fds[side], target_offset, length),
                  source.file, target.file)


@step(3, "copies")
def send_out(model: Model) -> None:
    it = _readable(model)
    offset, length = _offset(model, it.size), _length(model, LARGEST_FILE)
    model.compare(f"sendfile {length} out of {it} at {offset}",
                  lambda side: calls.read_by_sendfile(it.fds[side], offset, length), it.file)


# Mappings. Each lasts as long as it may, and covers whatever the file may grow to.

def _map(model: Model, it: Descriptor) -> None:
    if not it.mappings:
        model.compare(f"mmap {it}",
                      lambda side: it.mappings.append(calls.Mapping(it.fds[side], LARGEST_FILE, it.can_write)), it.file)


@step(12, "mappings")
def load(model: Model) -> None:
    it = _readable(model)
    end = it.size + -it.size % mmap.PAGESIZE
    offset = _offset(model, it.size)
    length = _length(model, end - offset)
    _map(model, it)
    model.compare(f"load from the mapping of {it}, {length} at {offset}",
                  lambda side: it.mappings[side].load(offset, length), it.file)


@step(7, "mappings", "stores", changes=True)
def store(model: Model) -> None:
    it = _descriptor(model, lambda each: each.can_read and each.can_write)
    offset = _offset(model, it.size)
    data = _data(model, it.size - offset)
    _map(model, it)
    it.has_stores = True
    model.compare(f"store to the mapping of {it}, {len(data)} at {offset}",
                  lambda side: it.mappings[side].store(offset, data), it.file)


@step(1, "mappings")
def unmap(model: Model) -> None:
    it = _descriptor(model, lambda each: bool(each.mappings))
    model.note(f"munmap {it}", it.file)
    model.unmap(it)


# Sizes and holes

@step(3)
def seek_end(model: Model) -> None:
    it = _descriptor(model)
    model.compare(f"SEEK_END {it}", lambda side: os.lseek(it.fds[side], 0, os.SEEK_END), it.file)


def _is_true_seek(whence: int, rest: bytes, skipped: int | str) -> bool:
    """File systems differ in which zeros they call a hole. `rest` is the file from the seek's offset on."""
    if isinstance(skipped, str):
        return skipped == "ENXIO" and not (rest.strip(b"\0") if whence == os.SEEK_DATA else rest)
    if whence == os.SEEK_DATA:
        return 0 <= skipped < len(rest) and not rest[:skipped].strip(b"\0")
    return bool(rest) and 0 <= skipped <= len(rest) and rest[skipped:skipped + 1] in (b"", b"\0")


@step(5, "holes")
def seek_data_or_hole(model: Model) -> None:
    it = _readable(model)
    offset = _offset(model, it.size)
    name, whence = model.random.choice((("SEEK_DATA", os.SEEK_DATA), ("SEEK_HOLE", os.SEEK_HOLE)))
    text = f"{name} {it} from {offset}"
    model.note(text, it.file)
    got = calls.outcome(lambda side: os.lseek(it.fds[side], offset, whence), MOUNT)
    rest = os.pread(it.fds[REFERENCE], LARGEST_FILE, offset)
    if not _is_true_seek(whence, rest, got - offset if isinstance(got, int) else str(got)):
        first = offset + len(rest) - len(rest.lstrip(b"\0"))
        raise Mismatch(f"{text}: got {got}, but the size is {it.size} and the zeros there end at {first}", (it.file,))


def _attributes(model: Model, status: os.stat_result) -> str:
    return f"size {status.st_size}" + (f", {status.st_nlink} links" if model.has("link-counts") else "")


@step(3)
def stat_descriptor(model: Model) -> None:
    it = _descriptor(model)
    model.compare(f"fstat {it}", lambda side: _attributes(model, os.fstat(it.fds[side])), it.file)


# Names

@step(3)
def stat_name(model: Model) -> None:
    name = _any_name(model)
    model.compare(f"stat {name}", lambda side: _attributes(model, os.stat(model.host.path(side, name))),
                  *_files_named(model, name))


@step(2, "identity")
def compare_inode_numbers(model: Model) -> None:
    it = _descriptor(model)
    name = it.path if it.path in model.names else _existing_name(model)
    _need(it in model.host.descriptors)
    _need(model.has("lost-names") or not it.lost_as or model.names[name] is not it.file)
    model.compare(f"is {name} the file of {it}",
                  lambda side: os.path.samestat(os.stat(model.host.path(side, name)), os.fstat(it.fds[side])),
                  it.file, model.names[name])


@step(2)
def list_directory(model: Model) -> None:
    directory = model.random.choice((".", *DIRECTORY_NAMES))
    ignored = () if model.has("clean-listings") else PLACEHOLDERS

    def listing(side: int) -> list[str]:
        return sorted(name for name in os.listdir(model.host.path(side, directory)) if not name.startswith(ignored))
    model.compare(f"list {directory}", listing)


def _prepare_change(model: Model, renamed: list[str], removed: list[str]) -> None:
    """Closes or gives up the descriptors that only a feature that is left out could keep."""
    changes = [(name, "rename-open", "renamed-elsewhere") for name in renamed]
    changes += [(name, "remove-open", "removed-elsewhere") for name in removed]
    affected = [(host, each, name, while_open, elsewhere) for name, while_open, elsewhere in changes
                for host in model.hosts for each in host.descriptors if each.file is model.names[name]]
    _need(all(model.has(while_open) or model.may_close(each) for _, each, _, while_open, _ in affected))
    for host, each, name, while_open, elsewhere in affected:
        each.has_moved = True
        if not model.has(while_open) and each in host.descriptors:
            model.close(host, each)
        elif host is not model.host:
            each.lost_as = each.lost_as or os.path.basename(name)
            each.is_usable = each.is_usable and model.has(elsewhere)


def _rename(model: Model, old: str, new: str, *files: File) -> None:
    model.compare(f"rename {old} to {new}",
                  lambda side: os.rename(model.host.path(side, old), model.host.path(side, new)), *files)


@step(1, changes=True)
def rename(model: Model) -> None:
    old, new = _existing_name(model), _any_name(model)
    _need(model.names[old] is not model.names.get(new))
    _prepare_change(model, [old], [new] if new in model.names else [])
    _rename(model, old, new, model.names[old], *_files_named(model, new))
    model.names[new] = model.names.pop(old)


@step(1, changes=True)
def replace(model: Model) -> None:
    """With a file of the same size and, as a rule, the same second, which only its identity tells from the old."""
    name, file = _existing_name(model), model.new_file()
    _need(model.random.random() < 0.5)
    _prepare_change(model, [], [name])
    start = model.random.randrange(LARGEST_FILE)
    data = _NOISE[start:start + os.stat(model.host.path(REFERENCE, name)).st_size]
    it = model.open("new", os.O_WRONLY | os.O_CREAT | os.O_EXCL, file)
    model.host.descriptors.append(it)
    model.compare(f"write {it}, {len(data)}", lambda side: os.write(it.fds[side], data), file)
    model.close(model.host, it)
    _rename(model, "new", name, file, model.names[name])
    model.names[name] = file


@step(1, "directory-renames", changes=True)
def rename_directory(model: Model) -> None:
    _need(model.random.random() < 0.3)
    old = model.random.choice(model.directories)
    [new] = set(DIRECTORY_NAMES) - set(model.directories)
    inside = [name for name in model.names if name.startswith(f"{old}/")]
    _prepare_change(model, inside, [])
    _rename(model, old, new, *(model.names[name] for name in inside))
    model.directories[model.directories.index(old)] = new
    for name in inside:
        model.names[new + name.removeprefix(old)] = model.names.pop(name)


@step(1, "links", changes=True)
def link(model: Model) -> None:
    old, new = _existing_name(model), _any_name(model)
    _need(model.random.random() < 0.5)
    model.compare(f"link {old} as {new}", lambda side: os.link(model.host.path(side, old), model.host.path(side, new)),
                  model.names[old])
    model.names.setdefault(new, model.names[old])


@step(1, changes=True)
def unlink(model: Model) -> None:
    name = _any_name(model)
    _prepare_change(model, [], [name] if name in model.names else [])
    model.compare(f"unlink {name}", lambda side: os.unlink(model.host.path(side, name)), *_files_named(model, name))
    model.names.pop(name, None)
