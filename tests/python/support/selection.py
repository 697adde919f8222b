"""A plugin for pytest: which tests make the quick runs, and which skips CI expects."""

import re
from pathlib import Path

import pytest


def smoke(gpu, *values):
    """One case of `parametrize`, with the marker `smoke`."""
    return pytest.param(*values, marks=pytest.mark.smoke(gpu))


def pytest_addoption(parser):
    parser.addoption("--smoke", action="store_true", help="only the smoke tests; with --simulate, those for that GPU")
    parser.addoption("--first-cases", action="store_true", help="one case of each test, for each instruction set")
    parser.addoption("--expected-skips", metavar="FILE", type=Path, help="fail on a skip whose reason is not in it")


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "smoke(gpu, **parameters): in `make test-gpu-quick`, and CI runs it on that simulated GPU unless it is None. "
        "Parameters, if given, choose among the test's cases",
    )
    if path := config.getoption("--expected-skips"):
        config.pluginmanager.register(ExpectedSkips(path))


def parameters_of(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def first_cases(items):
    chosen = {}
    for item in items:
        chosen.setdefault((item.function, parameters_of(item).get("isa")), item)
    return list(chosen.values())


def smoke_tests(items, simulated):
    chosen, matched = [], {}
    for item in items:
        for mark in item.iter_markers("smoke"):
            matches = all(parameters_of(item).get(name) == value for name, value in mark.kwargs.items())
            name = f"{item.originalname} {mark.kwargs}"
            matched[name] = matched.get(name) or matches
            if matches and simulated in ("", mark.args[0]) and item not in chosen:
                chosen.append(item)
    if stale := [name for name, found in matched.items() if not found]:
        raise pytest.UsageError(f"these smoke markers choose no case: {', '.join(stale)}")
    return chosen


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--smoke"):
        chosen = smoke_tests(items, (config.getoption("--simulate") or "").partition(":")[0])
    elif config.getoption("--first-cases"):
        chosen = first_cases(items)
    else:
        return
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = chosen


class ExpectedSkips:
    """The file has a regular expression on each line, and comments."""

    def __init__(self, path):
        self.path = path
        self.reasons = [line for line in path.read_text().splitlines() if line and not line.startswith("#")]

    def judge(self, report):
        if report.skipped and not hasattr(report, "wasxfail"):
            reason = report.longrepr[2].removeprefix("Skipped: ")
            if not any(re.match(expected, reason) for expected in self.reasons):
                report.outcome = "failed"
                report.longrepr = f"skipped for a reason that {self.path} does not list: {reason}"
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self):
        return self.judge((yield))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self):
        return self.judge((yield))
