"""The metrics and the alert rules, checked by promtool and held against the manual."""

import json
import re

import pytest

from actors import OK, WRITE, opened
from harness import SOURCE, need, wait_until
from speaker import Speaker, lock_op

RULES = SOURCE / "packaging/latchd.rules.yml"
MOUNT_RULES = SOURCE / "packaging/latchfs.rules.yml"
MANUAL = SOURCE / "docs/monitoring.md"

# For each alert, each series when all is well and when it is not, as promtool's "START+STEPxCOUNT", a minute apart.
FLAT, ONES, RISING = "0x40", "1x40", "0+1x40"
ALERTS = {
    "LatchdDown": {"up": (ONES, FLAT)},
    "LatchdNotGranting": {"latchd_granting": (ONES, FLAT)},
    "LatchdStateUnwritable": {"latchd_state_unwritable": (FLAT, ONES)},
    "LatchdLocksLost": {"latchd_lost_locks_total": (ONES, RISING)},
    "LatchdForeignMounts": {"latchd_foreign_requests_total": (ONES, RISING)},
    "LatchdHostLost": {"latchd_expiries_total": (ONES, RISING), "latchd_lost_locks_total": (ONES, ONES)},
    "LatchdUnorderedWrites": {"latchd_unordered_write_backs_total": (ONES, RISING)},
    "LatchdRestarted": {"latchd_epoch": (ONES, "1x30 2+1x5 7x5")},
    "LatchdRecoveringOften": {"latchd_epoch": ("1+1x20 21x20", RISING)},
    "LatchdLogBlocked": {"latchd_dropped_log_lines_total": (ONES, RISING)},
    "LatchdWaitersStuck": {"latchd_waiters": (ONES, ONES), "latchd_grants_total": (RISING, ONES)},
    "LatchdLongWait": {"latchd_oldest_waiter_seconds": ("600x40", "0+60x40"), "latchd_waiters": (ONES, ONES),
                       "latchd_grants_total": (RISING, RISING)},
    "LatchdRefusing": {"latchd_refusals_total": (ONES, RISING)},
    "LatchdOverloaded": {"latchd_deferred_requests_total": (RISING, "0+50x40"),
                         "latchd_exchanges_total": ("0+100x40", "0+100x40")},
    "LatchdConnectionsNearLimit": {"latchd_connections": ("50x40", "90x40"),
                                   "latchd_max_connections": ("100x40", "100x40")},
    "LatchdUnauthorized": {"latchd_unauthorized_total": ("0x38 1x2", RISING)},
    "LatchdReloadFailed": {"latchd_failed_reloads_total": (FLAT, "0x10 1x30")},
}
BRIEFLY, UNTIL_NOW = "0x39 1", "1x39 0"
MOUNT_ALERTS = {
    "LatchfsMountMissing": {'latchfs_mount_state{state="missing"}': (BRIEFLY, ONES),
                            "latchfs_mount_healthy": (UNTIL_NOW, FLAT), "latchfs_mount_up": (UNTIL_NOW, FLAT)},
    "LatchfsMountDead": {'latchfs_mount_state{state="dead"}': (BRIEFLY, BRIEFLY),
                         'latchfs_mount_state{state="hung"}': (FLAT, UNTIL_NOW)},
    "LatchfsMountInDoubt": {'latchfs_mount_state{state="in_doubt"}': (BRIEFLY, ONES),
                            "latchfs_mount_healthy": (UNTIL_NOW, FLAT), "latchfs_mount_up": (ONES, ONES)},
    "LatchfsMountFenced": {"latchfs_mount_fenced_files": (FLAT, ONES), "latchfs_mount_lost_locks_total": (ONES, ONES)},
    "LatchfsMountUnhealthy": {'latchfs_mount_state{state="in_doubt"}': (FLAT, FLAT),
                              "latchfs_mount_healthy": (UNTIL_NOW, FLAT), "latchfs_mount_up": (ONES, ONES)},
    "LatchfsDirectoryLocks": {"latchfs_mount_directory_locks_total": (ONES, "0x10 1x30")},
    "LatchfsMetricsStale": {"latchfs_metrics_timestamp_seconds": ("0+60x40", "0+60x30 1800x10")},
}


def metric_names(server):
    return set(re.findall(r"^# TYPE (\w+)", server.request("/metrics")[1].decode(), re.MULTILINE))


def test_the_metrics_count_what_happened(world):
    need("promtool")
    server = world.server(lease=2)
    dead, living = Speaker(server).join(), Speaker(server).join()
    assert (dead.lock("f"), dead.lock("g"), living.lock("f")) == ("granted", "granted", "conflict")
    dead.unlock("g")
    living.exchange(lock_op("f", wait="wake"))
    living.exchange({"op": "cancel", "call": living.applied}, lock_op("f", wait="wake"))
    assert living.answer() == "granted"
    expected = {"granting": 1, "sessions": 1, "locks": 1, "waiters": 0, "grants_total": 3, "timeouts_total": 1,
                "joins_total": 2, "expiries_total": 1, "lost_locks_total": 1, "recoveries_total": 1,
                "wait_seconds_count": 3, 'wait_seconds_bucket{le="+Inf"}': 3, "hold_seconds_count": 1}
    metrics = server.metrics()
    assert {name: metrics[f"latchd_{name}"] for name in expected} == expected
    assert metrics["latchd_conflicts_total"] >= 1 and 0 < metrics["latchd_wait_seconds_sum"] < 60
    world.run("promtool", "check", "metrics", input=server.request("/metrics")[1].decode(), check=True)


@pytest.mark.plain_only
def test_the_rules_and_the_manual_name_the_real_metrics(server):
    names, manual = metric_names(server), MANUAL.read_text()
    assert set(re.findall(r"\blatchd_\w+", RULES.read_text())) <= names
    assert set(re.findall(r"\blatchd_\w+", manual)) == names
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(re.findall(r"Latchd\w+", manual)) == set(ALERTS)


def test_a_mounts_metrics_follow_its_state(world):
    need("promtool")
    server = world.server(lease=1)
    mount = world.mount(server)

    def sample(name, labels=""):
        text = world.latchctl("metrics", mount / "f", check=True).stdout
        return int(re.search(rf'^latchfs_mount_{name}{{mountpoint="{mount}"{labels}}} (\d+)$', text, re.MULTILINE)[1])

    holder, fd = opened(mount / "f")
    assert holder.lock(fd, WRITE) == OK
    assert (sample("healthy"), sample("locks"), sample("lost_locks_total")) == (1, 1, 0)
    text = world.latchctl("metrics", mount, check=True).stdout
    world.run("promtool", "check", "metrics", input=text, check=True)
    assert set(re.findall(r"\blatchfs_\w+", MOUNT_RULES.read_text())) <= set(re.findall(r"# TYPE (\w+)", text))
    server.pause()
    wait_until(lambda: sample("state", ',state="in_doubt"'), "the doubt")
    assert (sample("healthy"), sample("up")) == (0, 1)


@pytest.mark.plain_only
def test_the_manual_names_each_alert_for_mounts():
    named = set(re.findall(r"Latchfs[A-Z]\w+", MANUAL.read_text()))
    assert set(re.findall(r"alert: (\w+)", MOUNT_RULES.read_text())) == set(MOUNT_ALERTS) == named


def rule_test(alert, inputs, in_trouble):
    series = [{"series": name if alert in MOUNT_ALERTS else f'{name}{{job="latchd"}}', "values": values[in_trouble]}
              for name, values in inputs.items()]
    firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if in_trouble else []
    query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "40m", "exp_samples": firing}
    return {"interval": "1m", "input_series": series, "promql_expr_test": [query]}


@pytest.mark.plain_only
def test_each_alert_fires_on_its_trouble_alone(world):
    need("promtool")
    tests = [rule_test(alert, inputs, in_trouble) for alert, inputs in (ALERTS | MOUNT_ALERTS).items()
             for in_trouble in (False, True)]
    lost = {"latchfs_mount_fenced_files": (FLAT, FLAT), "latchfs_mount_lost_locks_total": (ONES, RISING)}
    tests.append(rule_test("LatchfsMountFenced", lost, True))
    (world.root / "tests.yml").write_text(json.dumps({"rule_files": [str(RULES), str(MOUNT_RULES)], "tests": tests}))
    world.run("promtool", "test", "rules", world.root / "tests.yml", check=True)
