"""The hosts take turns. Each takes the lock that the last one released, so it must see all that went before."""

from __future__ import annotations

import fcntl
import os
import signal

from . import calls
from .state import Descriptor, Host, Lock, Mismatch, Model
from .steps import DIRECTORY_NAMES, STEPS, NothingToDo, Step, compare_contents

GUARDS = ("guard1", "guard2")
KINDS = ("flock", "fcntl", "ofd")
TURN_LENGTHS = (1, 2, 4, 8, 16, 32)
LONGEST_TURN_S = 120

_MODE_NAMES = {fcntl.LOCK_EX: "lock", fcntl.LOCK_SH: "share", fcntl.LOCK_UN: "unlock"}


def _set_lock(model: Model, lock: Lock, mode: int) -> None:
    it = lock.descriptor
    model.require(f"{_MODE_NAMES[mode]} {it} by {lock.kind}",
                  lambda side: calls.set_lock(it.fds[side], lock.kind, mode), it.file)


def _set_up(model: Model) -> None:
    model.directories = list(DIRECTORY_NAMES[:-1])
    for name in model.directories:
        model.compare(f"mkdir {name}", lambda side: os.mkdir(model.host.path(side, name)))
    for name in GUARDS:
        file = model.new_file()
        for model.host in model.hosts:
            model.host.guards.append(model.open(name, os.O_RDWR | os.O_CREAT, file))
    model.host = model.hosts[0]


def _share_locks(model: Model, mine: Descriptor, theirs: Descriptor) -> bool:
    if mine.file is not theirs.file or not (mine.is_usable and theirs.is_usable):
        return False
    return model.has("moved-locks") or (mine.path == theirs.path and not mine.has_moved and not theirs.has_moved)


def _choose_locks(model: Model, held: Lock, successor: Host) -> tuple[Lock, Lock]:
    """One lock, as this host and as its successor will take it. It is often the one that is held."""
    guards = list(zip(model.host.guards, successor.guards))
    files = [(mine, theirs) for mine in model.host.descriptors for theirs in successor.descriptors
             if _share_locks(model, mine, theirs)]
    same = [pair for pair in guards + files if pair[0] is held.descriptor]
    keeps = bool(same) and model.random.random() < 0.7
    mine, theirs = model.random.choice(same if keeps else model.random.choice((guards, files or guards)))

    takes_any_kind = all(each.can_read and each.can_write for each in (mine, theirs))
    is_flock = not takes_any_kind or (held.kind == "flock" if keeps else model.random.random() < 0.4)
    my_kind, their_kind = (model.random.choice(KINDS[:1] if is_flock else KINDS[1:]) for _ in range(2))
    return Lock(mine, my_kind), Lock(theirs, their_kind)


def _hand_over(model: Model, held: Lock, successor: Host) -> Lock:
    """Ends a turn, and returns the lock that the successor is to take."""
    mine, theirs = _choose_locks(model, held, successor)
    is_same_file = mine.descriptor.file is held.descriptor.file
    is_same_lock = is_same_file and _share_locks(model, held.descriptor, theirs.descriptor) and \
        (mine.kind == "flock") == (held.kind == "flock")
    # A lock carries the stores to its own file's mappings, and no others.
    for each in model.host.descriptors:
        if not (is_same_lock and each.file is held.descriptor.file and _share_locks(model, each, held.descriptor)):
            model.sync(each)
    _set_lock(model, held, fcntl.LOCK_UN)
    model.lock = None
    if not is_same_lock:
        _set_lock(model, mine, fcntl.LOCK_EX)
        _set_lock(model, mine, fcntl.LOCK_UN)
    if successor is not model.host:
        for each in model.host.descriptors:
            each.has_stores = False
    model.host = successor
    return theirs


def _begin_turn(model: Model, lock: Lock, mode: int) -> None:
    signal.alarm(LONGEST_TURN_S)
    _set_lock(model, lock, mode)
    model.lock = lock
    for each in [each for each in model.host.descriptors if not each.is_usable and model.may_close(each)]:
        model.close(model.host, each)


def _take_steps(model: Model, steps: list[Step], count: int) -> None:
    for step in model.random.choices(steps, [each.weight for each in steps], k=count):
        model.step += 1
        try:
            step.run(model)
        except NothingToDo:
            model.step -= 1


def _on_alarm(number: int, frame: object) -> None:
    raise Mismatch(f"a turn has lasted {LONGEST_TURN_S} s")


def run(model: Model, count: int) -> None:
    """Raises Mismatch at the first wrong result."""
    signal.signal(signal.SIGALRM, _on_alarm)
    steps = [step for step in STEPS if all(model.has(feature) for feature in step.features)]
    reads = [step for step in steps if not step.changes]
    _set_up(model)
    lock = Lock(model.host.guards[0], "flock")
    while model.step < count:
        is_shared = model.random.random() < 0.15
        _begin_turn(model, lock, fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX)
        length = min(model.random.choice(TURN_LENGTHS), count - model.step)
        _take_steps(model, reads if is_shared else steps, length)
        others = [host for host in model.hosts if host is not model.host]
        lock = _hand_over(model, lock, model.host if model.random.random() < 0.1 else model.random.choice(others))

    for successor in [*model.hosts, model.hosts[0]]:
        _begin_turn(model, lock, fcntl.LOCK_EX)
        for name, file in model.names.items():
            if not model.close_would_unlock(file):
                compare_contents(model, name)
        lock = _hand_over(model, lock, successor)

    for model.host in model.hosts:
        model.host.descriptors += model.host.guards
        for each in list(model.host.descriptors):
            model.close(model.host, each)
    signal.alarm(0)
