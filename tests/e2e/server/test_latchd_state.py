"""The state directory: what survives a restart, what is refused, and a disk that is full."""

import errno
import shutil

import pytest

from harness import need_root, wait_until
from speaker import Speaker, lock_op, post


def status(server):
    return post(server, "/v1/status")[1]


def launch(server):
    """Start it, and wait only until it listens."""
    starts = server.log().count("is listening")
    server.launch()
    wait_until(lambda: server.log().count("is listening") > starts, "latchd to listen")


def refusal(server):
    server.launch()
    assert server.wait() == 1
    return server.log().splitlines()[-1]


def test_a_restart_keeps_the_service_and_grants_once_every_session_is_back(world):
    server = world.server(lease=600)
    holder, other = Speaker(server).join(), Speaker(server).join()
    assert holder.lock("f") == "granted"
    first = status(server)
    for _ in range(2):  # the second crash comes during recovery
        server.kill()
        launch(server)
        other.join()
        assert server.request("/healthz") == (503, b'{"state":"recovering"}')
    holder.join("f")
    assert server.ready()
    assert other.lock("f") == "conflict"
    assert (status(server)["service"], status(server)["epoch"]) == (first["service"], first["epoch"] + 2)


def test_a_revoked_session_cannot_return_after_a_crash(world):
    server = world.server(lease=1)
    holder = Speaker(server).join()
    assert holder.lock("f") == "granted"
    other = Speaker(server).join()
    other.exchange(lock_op("f", wait="wake"))
    assert other.answer() == "granted"
    server.kill()
    launch(server)
    wait_until(lambda: holder.greet() != "retry")
    assert holder.greet() == "lost"


def test_a_shorter_lease_waits_out_the_longer_one_across_two_crashes(world):
    server = world.server(lease=600)
    Speaker(server).join()
    server.argv[-1] = "0.5"
    for _ in range(2):
        server.kill()
        launch(server)
    wait_until(lambda: status(server)["uptime_ms"] > 800)
    assert status(server)["state"] == "recovering"


def test_a_second_server_on_the_directory_is_refused(world, server):
    assert "another latchd uses the state directory" in refusal(world.server(state_dir=server.state_dir, start=False))
    assert server.ready()


@pytest.mark.parametrize("spoil, message", [
    (lambda text: b"", "is damaged"),
    (lambda text: text[:-5], "is damaged"),
    (lambda text: text.replace(b'"epoch":1', b'"epoch":2').replace(b'"epoch": 1', b'"epoch": 2'), "is damaged"),
    (lambda text: bytes(len(text)), "is damaged"),
    (lambda text: text.replace(b"latchfs-state 1", b"latchfs-state 2"), "is from a newer latchd"),
], ids=["empty", "cut", "edited", "zeros", "newer"])
def test_a_damaged_or_newer_file_stops_it_and_stays_as_it_is(server, spoil, message):
    server.stop()
    file = server.state_dir / "state"
    spoiled = spoil(file.read_bytes())
    file.write_bytes(spoiled)
    assert f"{file} {message}" in refusal(server)
    assert file.read_bytes() == spoiled


def test_a_write_that_a_crash_cut_short_is_ignored(server):
    service = status(server)["service"]
    server.kill()
    (server.state_dir / "state.new").write_text("latchfs-sta")
    server.start()
    assert status(server)["service"] == service


def test_adopting_waits_a_lease_also_across_a_crash_and_takes_the_holders_back(world):
    server = world.server(lease=600)
    holder = Speaker(server).join()
    assert holder.lock("f") == "granted"
    before = status(server)
    server.kill()
    shutil.rmtree(server.state_dir)
    plain = server.argv
    server.argv = [*plain, "--adopt", before["service"]]
    launch(server)
    server.kill()
    server.argv = plain
    launch(server)
    holder.join("f")
    after = status(server)
    assert (after["service"], after["state"], after["locks"]) == (before["service"], "recovering", 1)
    assert after["epoch"] > before["epoch"]


def test_adopting_ends_after_one_lease_and_for_good(world):
    server = world.server("--adopt", "00000000000000aB", lease=0.5)
    assert status(server)["uptime_ms"] >= 500
    Speaker(server).join().exchange({"op": "close"})
    server.wait_for_log(" left")
    wait_until(lambda: b'"listed":[]' in (server.state_dir / "state").read_bytes().replace(b" ", b""))
    server.argv[-1] = "600"
    server.restart()
    assert status(server)["service"] == "00000000000000ab"


def test_adopting_never_overwrites_another_service(server):
    server.stop()
    server.argv += ["--adopt", "0123456789abcdef"]
    assert "cannot adopt 0123456789abcdef" in refusal(server)


def test_an_old_copy_of_the_state_is_noticed_and_grants_nothing(world):
    server = world.server(lease=600)
    old = (server.state_dir / "state").read_bytes()
    server.restart()
    server.restart()
    holder = Speaker(server).join()
    known = holder.greeting
    server.kill()
    (server.state_dir / "state").write_bytes(old)
    server.start()
    holder.connection.close()
    holder.exchange()
    server.wait_for_log("an old copy")
    wait_until(lambda: status(server)["epoch"] > known["epoch"])
    assert status(server)["state"] == "recovering"


@pytest.fixture
def small_disk(world):
    need_root()
    disk = world.directory("disk")
    world.run("mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", disk, check=True)
    return disk


def fill(disk):
    with pytest.raises(OSError) as failure:
        (disk / "filler").write_bytes(bytes(2**17))
    assert failure.value.errno == errno.ENOSPC


def test_a_full_disk_stops_joins_and_revocations_but_not_the_living(world, small_disk):
    server = world.server(lease=1, state_dir=small_disk)
    dead, living = Speaker(server).join(), Speaker(server).join()
    assert dead.lock("f") == "granted"
    assert living.lock("anchor") == "granted"
    fill(small_disk)
    living.exchange(lock_op("f", wait="wake"))
    wait_until(lambda: living.exchange(park_ms=50) and "No space left on device" in server.log())
    assert server.metrics()["latchd_state_unwritable"] == 1
    assert Speaker(server).greet() == "retry"
    living.exchange(lock_op("g"))
    assert [event["key"] for event in living.events] == ["volume:path:/g"]
    living.events.clear()
    (small_disk / "filler").unlink()
    assert living.answer() == "granted"
    assert server.metrics()["latchd_state_unwritable"] == 0


def test_a_full_disk_at_the_start_stops_it_and_keeps_the_state(world, small_disk):
    server = world.server(state_dir=small_disk)
    service = status(server)["service"]
    server.stop()
    fill(small_disk)
    assert "No space left on device" in refusal(server)
    (small_disk / "filler").unlink()
    server.start()
    assert status(server)["service"] == service
