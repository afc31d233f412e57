"""The metrics and the alert rules, checked by promtool and held against the manual."""

import json
import re

import pytest

from harness import SOURCE, need
from speaker import Speaker, lock_op

RULES = SOURCE / "packaging/latchd.rules.yml"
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
    "LatchdRefusing": {"latchd_refusals_total": (ONES, RISING)},
    "LatchdOverloaded": {"latchd_deferred_requests_total": (RISING, "0+50x40"),
                         "latchd_exchanges_total": ("0+100x40", "0+100x40")},
    "LatchdConnectionsNearLimit": {"latchd_connections": ("50x40", "90x40"),
                                   "latchd_max_connections": ("100x40", "100x40")},
    "LatchdUnauthorized": {"latchd_unauthorized_total": ("0x38 1x2", RISING)},
    "LatchdReloadFailed": {"latchd_failed_reloads_total": (FLAT, "0x10 1x30")},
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


def rule_test(alert, in_trouble):
    series = [{"series": f'{name}{{job="latchd"}}', "values": values[in_trouble]}
              for name, values in ALERTS[alert].items()]
    firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if in_trouble else []
    query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "40m", "exp_samples": firing}
    return {"interval": "1m", "input_series": series, "promql_expr_test": [query]}


@pytest.mark.plain_only
def test_each_alert_fires_on_its_trouble_alone(world):
    need("promtool")
    tests = [rule_test(alert, in_trouble) for alert in ALERTS for in_trouble in (False, True)]
    (world.root / "tests.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    world.run("promtool", "test", "rules", world.root / "tests.yml", check=True)
