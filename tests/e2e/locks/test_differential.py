"""Random calls, each made on a local directory and through a mount by the same process. The results must agree.

LATCHFS_SEEDS="7 8 9" runs other seeds.
"""

import collections
import os
import random
import re
from pathlib import Path

import pytest

from actors import BUSY, EXCLUSIVE, OK, READ, RELEASE, SHARED, UNLOCK, WRITE, Actor
from harness import sanitizer

LAST = 2**63 - 1
ROUNDS, CALLS_PER_ROUND = 3 if sanitizer() else 12, 250
ACTIONS = {"lock": 40, "query": 25, "flock": 16, "open": 6, "close": 6, "dup": 2, "fork": 1, "exit": 1}

Descriptor = collections.namedtuple("Descriptor", "name local mounted")
Process = collections.namedtuple("Process", "actor host descriptors")


def overlap(one, other):
    (first, last), (other_first, other_last) = ((at, at + size - 1 if size else LAST) for at, size in (one, other))
    return first <= other_last and other_first <= last


class Game:
    def __init__(self, seed, local, hosts):
        self.chance, self.local, self.hosts = random.Random(seed), local, hosts
        self.ancestor, self.processes = Actor(), []
        self.history, self.outcomes = collections.deque(maxlen=60), collections.Counter()

    def play_round(self, number):
        """On new files. It opens with one host alone, or with readers alone, so that delegations are given."""
        self.names = [f"{number}.{i}" for i in range(2)]
        self.processes = [Process(self.ancestor.fork(), host, []) for host in self.hosts * 2]
        opening = self.chance.randrange(CALLS_PER_ROUND)
        for step in range(CALLS_PER_ROUND):
            self.readers_only = step < opening and number % 3 == 1
            alone = step < opening and number % 3 == 2
            process = self.chance.choice([each for each in self.processes if not alone or each.host == self.hosts[0]])
            action, = self.chance.choices([*ACTIONS], [*ACTIONS.values()]) if process.descriptors else ["open"]
            descriptor = self.chance.choice(process.descriptors or [None])
            self.history.append(f"pid {process.actor.pid} on {process.host.name}: {action} {descriptor}")
            getattr(self, action)(process, descriptor)
        for process in self.processes:
            process.actor.kill()

    def require(self, condition, *details):
        assert condition, "\n".join([*self.history, *map(repr, details)])

    def note(self, action, arguments, result):
        self.history[-1] += f" {arguments} -> {result}"
        self.outcomes[action, result if isinstance(result, str) else "found"] += 1

    def random_range(self):
        if self.chance.random() < 0.1:
            return self.chance.choice([(0, 0), (LAST, 1), (LAST - 1, 1), (2**32, 0), (9, LAST - 9)])
        return self.chance.randrange(16), self.chance.choice([0, *range(1, 7)])

    def compare(self, process, descriptor, call, *arguments, **keywords):
        """A call that the kernel granted is sometimes made as a blocking one."""
        wanted = process.actor.call(call, descriptor.local, *arguments, **keywords)
        keywords["wait"] = wanted == OK and self.chance.random() < 0.3
        self.note(call, (arguments, keywords), wanted)
        got = process.actor.call(call, descriptor.mounted, *arguments, **keywords)
        self.require(got == wanted, got)

    def lock(self, process, descriptor):
        kind = self.chance.choice([READ, UNLOCK] if self.readers_only else [READ, WRITE, UNLOCK])
        self.compare(process, descriptor, "lock", kind, *self.random_range(), ofd=self.chance.random() < 0.3)

    def flock(self, process, descriptor):
        operations = [SHARED, RELEASE] if self.readers_only else [SHARED, EXCLUSIVE, RELEASE]
        self.compare(process, descriptor, "flock", self.chance.choice(operations))

    def query(self, process, descriptor):
        """Any lock in the way is a right answer."""
        kind, ofd = READ if self.readers_only else self.chance.choice([READ, WRITE]), self.chance.random() < 0.3
        span = self.random_range()
        wanted = process.actor.query(descriptor.local, kind, *span, ofd)
        self.note("query", (kind, span, ofd), wanted)

        def is_right(got):
            if OK in (got, wanted):
                return got == wanted
            return WRITE in (kind, got[0]) and overlap(span, got[1:3]) and any(
                answer in (got, (*got[:3], None)) for answer in self.right_answers(process, descriptor, ofd))

        got = process.actor.query(descriptor.mounted, kind, *span, ofd)
        self.require(is_right(got), got)

    def right_answers(self, asker, asked, ofd):
        """The locks that the kernel lists. Through FUSE, a pid is -1 in every F_OFD_GETLK and in no F_GETLK."""
        for process in self.processes:
            for descriptor in (each for each in process.descriptors if each.name == asked.name):
                listing = Path(f"/proc/{process.actor.pid}/fdinfo/{descriptor.local}").read_text()
                for family, mode, first, last in re.findall(r"(POSIX|OFDLCK) +\w+ +(\w+) \S+ \S+ (\d+) (\w+)", listing):
                    if family == "POSIX" and process is asker and not ofd:
                        continue
                    pid = process.actor.pid if process.host == asker.host else 0
                    length = 0 if last == "EOF" else int(last) - int(first) + 1
                    yield (READ if mode == "READ" else WRITE, int(first), length,
                           -1 if ofd else pid if family == "POSIX" else None)

    def open(self, process, _):
        name = self.chance.choice(self.names)
        flags = os.O_CREAT | self.chance.choice([os.O_RDONLY, os.O_WRONLY, *[os.O_RDWR] * 8])
        fds = [process.actor.open(root / name, flags) for root in (self.local, process.host)]
        self.require(all(isinstance(fd, int) for fd in fds), fds)
        process.descriptors.append(Descriptor(name, *fds))

    def close(self, process, descriptor):
        process.descriptors.remove(descriptor)
        self.require([process.actor.close(fd) for fd in descriptor[1:]] == [OK, OK])

    def dup(self, process, descriptor):
        process.descriptors.append(Descriptor(descriptor.name, *map(process.actor.dup, descriptor[1:])))

    def fork(self, process, _):
        self.processes.append(Process(process.actor.fork(), process.host, [*process.descriptors]))

    def exit(self, process, _):
        process.actor.kill()
        self.processes[self.processes.index(process)] = Process(self.ancestor.fork(), process.host, [])


@pytest.mark.timeout(300)
@pytest.mark.parametrize("seed", os.environ.get("LATCHFS_SEEDS", "1").split())
@pytest.mark.parametrize("hosts", ["delegate", "nodelegate", "local"], indirect=True)
def test_every_result_agrees_with_the_kernel(request, world, hosts, seed):
    game = Game(f"{seed} {request.node.callspec.params['hosts']}", world.directory("local"), hosts)
    for number in range(ROUNDS):
        game.play_round(number)
    for outcome in [("query", OK), ("query", "found"), *((call, result) for call in ("lock", "flock")
                                                         for result in (OK, BUSY))]:
        assert game.outcomes[outcome] > ROUNDS, game.outcomes
