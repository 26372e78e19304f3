#!/usr/bin/env python3
"""Run pytest files so that a crash or a hang costs one test, not the run.

    run_suite.py [--each] [--only LIST] [--sample N] [--out RESULTS.tsv] TEST_FILE...

Tests run against whichever `mxnet` this interpreter imports. Names outside the
loopback range do not resolve. A listed function stands for all its cases, and
passes if none of them fails and not all are skipped. The last line printed is
"N passed, N failed". This file is also the pytest plugin of the processes that it starts.
"""

import argparse
import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest

COLLECTION = "<collection>"


# ---- inside pytest ----------------------------------------------------------


def _log(name, outcome, seconds=0.0):
    with open(os.environ["SUITE_JOURNAL"], "a") as journal:
        print(name, outcome, f"{seconds:.2f}", sep="\t", file=journal)


def _name(nodeid):
    return nodeid.rsplit("/", 1)[-1] if "[" not in nodeid else nodeid


def _function(name):
    return name.partition("[")[0]


def pytest_configure():
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        if host not in (None, "localhost", "127.0.0.1", "::1"):
            raise OSError(f"tests may not reach {host}")
        return resolve(host, *args, **kwargs)

    socket.getaddrinfo = loopback_only


@pytest.hookimpl(hookwrapper=True)
def pytest_generate_tests(metafunc):
    yield
    # Cases are dropped before they become items, since some functions have tens of thousands.
    most = int(os.environ.get("SUITE_SAMPLE") or len(metafunc._calls))
    if len(metafunc._calls) > most:
        metafunc._calls = random.Random(metafunc.function.__name__).sample(metafunc._calls, most)


def pytest_collection_modifyitems(items):
    done = read_journal(Path(os.environ["SUITE_JOURNAL"]))
    only = os.environ.get("SUITE_ONLY")
    wanted = read_list(Path(only)) if only else None
    names = ((item, _name(item.nodeid)) for item in items)
    items[:] = [i for i, n in names if n not in done and (wanted is None or wanted & {n, _function(n)})]
    if os.environ.get("SUITE_EACH"):
        del items[1:]


def pytest_runtest_logstart(nodeid):
    _log(_name(nodeid), "started")


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        _log(_name(report.nodeid), report.outcome, report.duration)


def pytest_runtest_logfinish():
    # pytest keeps a failure's frames here until the next test, where a check for leaks would find their arrays.
    sys.last_type = sys.last_value = sys.last_traceback = sys.last_exc = None


# ---- outside ----------------------------------------------------------------


def read_list(path):
    """Test names from the first column of a list."""
    lines = path.read_text().splitlines()
    return {line.split("\t")[0] for line in lines if line and not line.startswith("#")}


def read_journal(path):
    """Each test's last (outcome, seconds)."""
    rows = (line.split("\t") for line in path.read_text().splitlines())
    return {name: (outcome, seconds) for name, outcome, seconds in rows}


def outcome_of(name, found):
    """The (outcome, seconds) of a test, or of all the cases of a function together."""
    cases = [found[name]] if name in found else [result for case, result in found.items() if _function(case) == name]
    if not cases:
        return "missing", "0"
    worst = max((outcome for outcome, _ in cases), key=lambda outcome: {"skipped": 0, "passed": 1}.get(outcome, 2))
    return worst, f"{sum(float(seconds) for _, seconds in cases):.2f}"


def run_until_stalled(command, journal, timeout, **popen):
    """The exit status, or None if the journal stood still for `timeout` seconds."""
    journal.touch()
    child = subprocess.Popen(command, start_new_session=True, stdin=subprocess.DEVNULL, **popen)
    while child.poll() is None and time.time() - journal.stat().st_mtime < timeout:
        time.sleep(0.05)
    status = child.poll()
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
    return status


def run_file(path, args, log):
    """Outcomes of one file's tests, restarting pytest after each crash or hang."""
    with tempfile.TemporaryDirectory() as scratch:
        journal = Path(scratch, "journal.tsv")
        journal.touch()
        search = [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH", "")]
        env = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, search)),
            "PYTHONDONTWRITEBYTECODE": "1",
            "SUITE_JOURNAL": str(journal),
            "SUITE_ONLY": str(args.only.resolve()) if args.only else "",
            "SUITE_SAMPLE": str(args.sample or ""),
            "SUITE_EACH": "1" if args.each else "",
        }
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "run_suite"]
        command += ["-p", "no:cacheprovider", "--rootdir", str(path.parent), str(path)]
        while True:
            before = len(read_journal(journal))
            status = run_until_stalled(command, journal, args.timeout, env=env, cwd=scratch, stdout=log, stderr=log)
            results = read_journal(journal)
            cut_short = [name for name, (outcome, _) in results.items() if outcome == "started"]
            with journal.open("a") as out:
                for name in cut_short:
                    print(name, "hung" if status is None else "crashed", 0, sep="\t", file=out)
            if len(results) == before:
                if status not in (0, 5):  # 5: pytest found nothing left to run
                    results[f"{path.name}::{COLLECTION}"] = ("failed", "0")
                return results
            if not (cut_short or args.each):
                return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--each", action="store_true", help="a new process for every test")
    parser.add_argument("--only", type=Path, help="run the tests listed; one not run has failed")
    parser.add_argument("--sample", type=int, help="run at most so many cases of a function, always the same")
    parser.add_argument("--timeout", type=float, default=120, help="seconds a test may take")
    parser.add_argument("--out", type=Path, help="write name, outcome and seconds here")
    parser.add_argument("--log", type=Path, default=Path(os.devnull), help="pytest's output")
    args = parser.parse_args()

    wanted = read_list(args.only) if args.only else None
    results = {}
    with args.log.open("w") as log:
        for path in args.files:
            listed = {name for name in wanted or () if name.startswith(f"{path.name}::")}
            if wanted is not None and not listed:
                continue
            found = run_file(path.resolve(), args, log)
            if wanted is not None:
                found = {name: outcome_of(name, found) for name in sorted(listed)}
            counts = Counter(outcome for outcome, _ in found.values())
            print(path.name, *(f"{n} {outcome}" for outcome, n in counts.items()), flush=True)
            results.update(found)
            if args.out:
                rows = ("\t".join((name, *result)) + "\n" for name, result in results.items())
                args.out.write_text("".join(rows))

    passed = sum(outcome == "passed" for outcome, _ in results.values())
    print(f"{passed} passed, {len(results) - passed} failed")
    return 0 if results and passed == len(results) else 1


if __name__ == "__main__":
    sys.exit(main())
