"""Telling the sanitizers where to report, and finding their reports."""

from __future__ import annotations

import re
from pathlib import Path

_REPORT = re.compile(r"(ERROR|WARNING|FATAL): \w+Sanitizer|Sanitizer: CHECK failed|:\d+: runtime error: ")

# libfuse keeps an INTERRUPT that came after its request's reply until the next request, and never frees the last one.
# A suppression cannot say so: it matches any frame, and libfuse is below every handler. Here it must be the caller.
_LIBFUSE_LEAK = re.compile(r"Direct leak of .*\n +#0 .*\n +#1 .*libfuse3\.so.*\n(?: +#\d+ .*\n)*")
_NO_LEAK_LEFT = re.compile(r"ERROR: LeakSanitizer: detected memory leaks\s+SUMMARY:")


def environment(logs: Path) -> dict[str, str]:
    """A leak leaves the exit status alone, since only `report_in` can tell whether it counts."""
    log = f"log_path={logs}/sanitizer"
    return {"ASAN_OPTIONS": log, "UBSAN_OPTIONS": f"{log}:print_stacktrace=1", "LSAN_OPTIONS": "exitcode=0",
            "TSAN_OPTIONS": f"{log}:second_deadlock_stack=1:atexit_sleep_ms=0"}


def report_in(log: str) -> str:
    """The log from its first report on, or ""."""
    log = _NO_LEAK_LEFT.sub("", _LIBFUSE_LEAK.sub("", log))
    report = _REPORT.search(log)
    return log[report.start():] if report else ""
