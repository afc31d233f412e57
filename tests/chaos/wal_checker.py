"""Judges what a chaos run did to its WAL database.

The final ledger must have each acknowledged commit, at the place where its writer put it. A commit that failed or got
no answer may be there or not. Each snapshot must equal the ledger up to some row, and that row may be no older than any
that was acknowledged or seen before the snapshot began. No fault excuses a breach of these.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator

from checker import standstills
from history import OK, Fault
from wal_bank import ACCOUNTS, CHECKPOINT, COMMIT, FAILURE, SNAPSHOT, Books, Step, Transfer, fingerprint

DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_CONSTRAINT")
REFUSED_READ = "SQLITE_CORRUPT"  # what a statement makes of EIO from a read
AFTERMATH = 2  # seconds after a fault in which its host may still give errors, such as while a backing is found again


def succeeded(steps: list[Step], kind: str) -> list[Step]:
    return [step for step in steps if step.kind == kind and step.succeeded]


def replay(ledger: list[Transfer]) -> list[str]:
    """The fingerprint before the first commit, and after each."""
    balances = [0] * ACCOUNTS
    states = [fingerprint("", balances)]
    for transfer in ledger:
        balances[transfer.source] -= transfer.amount
        balances[transfer.target] += transfer.amount
        states.append(fingerprint(transfer.tag, balances))
    return states


def check_books(books: Books, states: list[str]) -> Iterator[str]:
    if books.integrity != OK:
        yield f"the database is damaged: {books.integrity}"
    if [transfer.number for transfer in books.ledger] != list(range(1, len(books.ledger) + 1)):
        yield "the ledger skips a number"
    if fingerprint(books.ledger[-1].tag if books.ledger else "", books.balances) != states[-1]:
        yield "the balances are not the ledger's"


def check_commits(steps: list[Step], ledger: list[Transfer]) -> Iterator[str]:
    stored = {(transfer.number, transfer.tag) for transfer in ledger}
    for step in succeeded(steps, COMMIT):
        if (step.number, step.tag) not in stored:
            yield f"an acknowledged commit is lost: {step}"
    for number, tag in sorted(stored - {(step.number, step.tag) for step in steps if step.kind == COMMIT}):
        yield f"row {number} of the ledger is {tag}, which nobody committed"


def check_snapshots(steps: list[Step], states: list[str]) -> Iterator[str]:
    snapshots = succeeded(steps, SNAPSHOT)
    known = sorted((step.ended, step.number) for step in succeeded(steps, COMMIT) + snapshots)
    newest = list(itertools.accumulate((number for _, number in known), max, initial=0))
    for step in snapshots:
        if states[step.number:step.number + 1] != [step.saw]:
            yield f"a snapshot is broken: {step}"
        if step.number < (due := newest[bisect.bisect_left(known, (step.began, 0))]):
            yield f"a snapshot lacks commit {due}: {step}"


def check_failures(steps: list[Step], faults: list[Fault]) -> Iterator[str]:
    """A host that kept its session, and was no fault's target, may see nothing but SQLITE_BUSY. None may see damage,
    but on a host that lost its session, the fence's EIO has the same name."""
    for step in steps:
        if step.kind != FAILURE:
            continue
        struck = any(fault.target == f"host{step.host}" and fault.ordered < step.ended
                     and step.began < fault.ended + AFTERMATH for fault in faults)
        may_be_fenced = step.result == REFUSED_READ and not step.kept_session
        if step.result.startswith(DAMAGE) and not may_be_fenced:
            yield f"a program found damage: {step}"
        elif step.kept_session and not struck:
            yield f"a survivor got an error: {step}"


def check_progress(steps: list[Step], faults: list[Fault]) -> Iterator[str]:
    return standstills({f"{kind} on host{host}": [step.ended for step in succeeded(steps, kind) if step.host == host]
                        for host in {step.host for step in steps} for kind in (COMMIT, SNAPSHOT, CHECKPOINT)}, faults)


def check_wal(steps: list[Step], faults: list[Fault], books: Books) -> list[str]:
    steps, states = sorted(steps, key=lambda step: step.began), replay(books.ledger)
    return [f"WAL: {text}" for text in itertools.chain(
        check_books(books, states), check_commits(steps, books.ledger), check_snapshots(steps, states),
        check_failures(steps, faults), check_progress(steps, faults))]
