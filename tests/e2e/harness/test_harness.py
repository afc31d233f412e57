"""Other tests pass for the wrong reason if a cut cuts nothing or a sanitizer's report goes unread."""

import socket

import pytest

from actors import Actor
from harness import World, cannot_run, is_mounted
from harness.sanitizers import report_in


def is_silent(connection):
    connection.settimeout(0.2)
    try:
        connection.recv(10)
    except TimeoutError:
        return True
    finally:
        connection.settimeout(30)
    return False


def test_a_proxy_cuts_one_way_and_resets(world):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = world.proxy(listener.getsockname()[1])
        with socket.create_connection(("127.0.0.1", proxy.port)) as client, listener.accept()[0] as server:
            proxy.cut("down")
            client.send(b"up")
            server.send(b"down")
            assert server.recv(10) == b"up" and is_silent(client)
            proxy.heal()
            assert client.recv(10) == b"down"
            proxy.reset()
            assert client.recv(10) == server.recv(10) == b""


@pytest.mark.plain_only
def test_a_network_cuts_one_way_and_heals(world):
    def endpoint(host):
        with host.entered():
            end = socket.socket(type=socket.SOCK_DGRAM)
        end.bind((host.ip, 7))
        return end

    network = world.network()
    one, two = network.host(), network.host()
    with endpoint(one) as first, endpoint(two) as second:
        network.cut(one, two, one_way=True)
        first.sendto(b"lost", (two.ip, 7))
        second.sendto(b"back", (one.ip, 7))
        assert first.recv(10) == b"back" and is_silent(second)
        network.heal()
        first.sendto(b"healed", (two.ip, 7))
        assert second.recv(10) == b"healed"


@pytest.mark.plain_only
def test_teardown_frees_a_process_stuck_in_a_mount():
    world = World()
    try:
        sshfs, actor = world.sshfs(), Actor()
        sshfs.sftp.pause()
        actor.begin("stat", sshfs / "f")
        assert actor.blocked()
        world.abort()
        assert actor.result() in ("ECONNABORTED", "ENOTCONN", "EIO")
    finally:
        assert world.close() == []
    assert not is_mounted(sshfs) and not world.root.exists()


@pytest.mark.plain_only
@pytest.mark.parametrize("sanitizers, body, report", [
    ("address,undefined", "for (int i = 0; i < 9; i++) argv[0] = malloc(1);", "LeakSanitizer"),
    ("address,undefined", "return argc + 2147483647;", "signed integer overflow"),
    ("thread", "pthread_mutex_t m = PTHREAD_MUTEX_INITIALIZER; pthread_mutex_unlock(&m);", "unlocked mutex"),
], ids=["leak", "overflow", "mutex"])
def test_teardown_finds_a_sanitizer_report(sanitizers, body, report):
    world = World()
    try:
        source = f"#include <pthread.h>\n#include <stdlib.h>\nint main(int argc, char **argv) {{ {body} }}"
        world.run("gcc", f"-fsanitize={sanitizers}", "-xc", "-", "-o", world.root / "bad", input=source, check=True)
        world.run(world.root / "bad", env=world.sanitizer_environment())
    finally:
        problems = world.close()
    assert report in "".join(problems)


@pytest.mark.parametrize("ci, outcome", [("true", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_what_cannot_run_fails_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome):
        cannot_run("a reason")


def leak_report(*callers):
    records = "".join(f"Direct leak of 8 byte(s) in 1 object(s) allocated from:\n    #0 0x1 in calloc\n"
                      f"    #1 0x2 {caller}\n    #2 0x3  (/lib/libfuse3.so.3+0x1a122)\n\n" for caller in callers)
    return f"==1==ERROR: LeakSanitizer: detected memory leaks\n\n{records}SUMMARY: AddressSanitizer: 8 byte(s) leaked"


def test_only_a_leak_of_libfuses_own_is_passed_over():
    library, handler = " (/lib/libfuse3.so.3+0x19f00)", "in on_statfs fs/ops/attributes.c:158"
    assert report_in(leak_report(library)) == ""
    assert handler in report_in(leak_report(handler))
    assert handler in report_in(leak_report(library, handler))
