"""Real programs on two hosts at once, each host with an sshfs mount of its own below latchfs."""

import re
import sqlite3
import time

import pytest

from actors import OK, Actor
from harness import need, need_root, wait_until

plain_only = pytest.mark.plain_only


@pytest.fixture
def pair(world):
    return world.pair(sshfs=True)


def run_everywhere(world, pair, script, **popen):
    """Two shells on each mount, all at once. $1 is the shell's number."""
    shells = [world.spawn("sh", "-ec", script, "sh", i, cwd=pair[i % 2], **popen) for i in range(4)]
    assert [shell.wait(110) for shell in shells] == [0] * 4


def connect(path, journal_mode):
    database = sqlite3.connect(path, timeout=100, isolation_level=None)
    assert database.execute(f"pragma journal_mode = {journal_mode}").fetchone() == (journal_mode,)
    database.execute("pragma synchronous = off")
    return database


def transfer(path, journal_mode, writer, times):
    database = connect(path, journal_mode)
    try:
        for _ in range(times):
            database.executescript(f"""
                begin immediate;
                update account set balance = balance - 1 where id = 0;
                insert into log values ({writer}, randomblob(700));
                update account set balance = balance + 1 where id = (select count(*) from log) % 99 + 1;
                commit""")
            if database.execute("select sum(balance) from account").fetchone() != (0,):
                return "saw half a transaction"
            time.sleep(0.002)
    except sqlite3.Error as error:
        return str(error)
    database.close()


def leave_half_written(path, journal_mode):
    """The tiny cache spills changed pages into the database, which only the journal can then repair."""
    global unfinished
    unfinished = connect(path, journal_mode)
    unfinished.executescript("""
        pragma cache_size = 1;
        begin immediate;
        update account set balance = balance + 1000, padding = 'uncommitted' || randomblob(900)""")


@pytest.mark.parametrize("journal_mode, kills", [
    ("delete", 4),
    pytest.param("truncate", 4, marks=plain_only),
    pytest.param("persist", 4, marks=plain_only),
    pytest.param("memory", 0, marks=plain_only),  # these two survive no crash anywhere
    pytest.param("off", 0, marks=plain_only),
])
def test_sqlite_loses_nothing(world, pair, journal_mode, kills):
    need("sqlite3")
    world.run("sqlite3", pair[0] / "db", """
        create table account(id integer primary key, balance, padding);
        create table log(writer, padding);
        insert into account select value, 0, zeroblob(900) from generate_series(0, 99)""", check=True)
    writers, rounds, times = [Actor() for _ in range(4)], 4, 5
    for turn in range(rounds):
        victim = Actor()
        if turn < kills:
            assert victim.call(leave_half_written, pair[turn % 2] / "db", journal_mode) == OK
            wait_until(lambda: b"uncommitted" in (world.backing / "db").read_bytes(), "the spilled pages")
        for i, writer in enumerate(writers):
            writer.begin(transfer, pair[i % 2] / "db", journal_mode, i, times)
        victim.kill()
        assert [writer.result(110) for writer in writers] == [OK] * 4
    query = """pragma integrity_check; select sum(balance), -min(balance) from account;
               select count(*) from log group by writer"""
    expected = ["ok", f"0|{4 * rounds * times}", *[str(rounds * times)] * 4]
    for place in (*pair, world.backing):
        assert world.run("sqlite3", place / "db", query, check=True).stdout.split() == expected


def test_flock_guards_a_counter_a_log_and_a_directory(world, pair):
    need("flock")
    (pair[0] / "count").write_text("0\n")
    (pair[0] / "token.0").touch()
    job = 'read n <count; mv token.$n token.$((n + 1)); echo $n >>log; echo $((n + 1)) >count'
    run_everywhere(world, pair, f"for i in $(seq 15); do flock lock sh -ec '{job}'; done")
    assert (world.backing / "log").read_text().split() == [str(n) for n in range(60)]
    assert [path.name for path in world.backing.glob("token.*")] == ["token.60"]


def test_dotlockfile_guards_a_mailbox(world):
    """It is setgid, and FUSE admits such a program only with allow_other. Status 4 means that the lock is taken."""
    need("dotlockfile")
    need_root()
    pair = world.pair("allow_other", sshfs=True)
    (pair[0] / "mbox").touch()
    deliver = 'n=$(grep -c ^From mbox || true); echo "From $n" >>mbox; echo "body $n" >>mbox'
    run_everywhere(world, pair, f"""
        for i in $(seq 10); do
            until dotlockfile -l -q -r 0 mbox.lock; do test $? = 4; sleep 0.01; done
            {deliver}
            dotlockfile -u mbox.lock
        done""")
    assert (world.backing / "mbox").read_text() == "".join(f"From {n}\nbody {n}\n" for n in range(40))


@pytest.fixture
def git(world, monkeypatch):
    need("git")
    settings = world.root / "gitconfig"
    settings.write_text("[user]\nname = Test\nemail = test@example.org\n[init]\ndefaultBranch = main\n"
                        "[core]\nfsync = none\n[maintenance]\nauto = false\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return lambda *arguments: world.run("git", *arguments, check=True).stdout


def assert_has_every_commit(git, repository, each):
    git("-C", repository, "fsck", "--strict")
    subjects = git("-C", repository, "log", "--format=%s", "main").split()
    assert sorted(subjects) == [f"{shell}.{i}" for shell in range(4) for i in range(1, each + 1)]


@plain_only
def test_git_commits_to_one_repository(world, pair, git):
    git("init", "--template=", pair[0] / "repository")
    run_everywhere(world, pair, """
        cd repository
        for i in 1 2; do
            echo $i >file$1
            until git add file$1 && git commit -qm $1.$i file$1; do sleep 0.0$(($1 * 2 + 3)); done
        done""")
    assert_has_every_commit(git, world.backing / "repository", 2)


@plain_only
def test_git_pushes_to_one_repository(world, pair, git):
    git("init", "--template=", "--bare", pair[0] / "repository")
    run_everywhere(world, pair, f"""
        git clone -q --template= "file://$PWD/repository" {world.root}/clone$1
        cd {world.root}/clone$1
        for i in 1 2; do
            echo $i >file$1
            git add file$1
            git commit -qm $1.$i
            until git push -q origin main; do git pull -q --rebase origin main || true; done
        done""")
    assert_has_every_commit(git, world.backing / "repository", 2)


@plain_only
def test_ping_pong_sees_every_players_writes(world, pair):
    """Each of n players must see the data go up by n between its turns."""
    need("ping_pong")
    players = []
    for count, mount in enumerate(pair, 1):
        players.append(world.spawn("ping_pong", "-rw", mount / "table", 3))
        for player in players:
            player.wait_for_log(f"data increment = {count}\n")
    marks = [len(player.log()) for player in players]
    for player, mark in zip(players, marks):
        wait_until(lambda: player.log()[mark:].count("locks/sec") >= 2, "a second of play")
    assert [re.findall("increment.*|.*failed.*", player.log()[mark:]) for player, mark in zip(players, marks)] == [
        [], []]
