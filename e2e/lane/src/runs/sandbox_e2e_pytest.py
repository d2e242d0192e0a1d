"""Tells the lane's supervisor which test or fixture a pytest process is working on.

The gateway proxy sees only processes, and pytest runs many tests in one. `sandbox-e2e run` puts this plugin on
Python's path. It changes no test's result.
"""

from __future__ import annotations

import itertools
import json
import os
import shlex
import socket
from collections.abc import Generator
from typing import Any

import pytest

REPLY_SECONDS = 60

Hook = Generator[None, Any, None]


class Supervisor:
    """One connection to the lane's supervisor."""

    def __init__(self, run: str, path: str) -> None:
        self.run = run
        self.numbers = itertools.count()
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(REPLY_SECONDS)
        # A socket's path may have only about 100 bytes.
        here = os.getcwd()
        os.chdir(os.path.dirname(path))
        try:
            self.socket.connect(os.path.basename(path))
        finally:
            os.chdir(here)
        self.replies = self.socket.makefile("rb")

    def tell(self, what: str, **fields: object) -> None:
        order = {"announce": [self.run, os.getpid(), {what: fields}]}
        try:
            self.socket.sendall(json.dumps({"id": 0, "body": order}).encode() + b"\n")
            self.replies.readline()
        except OSError:
            pass  # The run finds out by itself that its lane has gone.

    def enter(self, name: str, node: pytest.Item | pytest.Collector, is_a_test: bool) -> int:
        number = next(self.numbers)
        file, rerun = node.nodeid.split("::")[0], shlex.join(["pytest", node.nodeid])
        self.tell("enter", number=number, name=name, file=file, rerun=rerun, is_a_test=is_a_test)
        return number


class Plugin:
    """Announces each test, and each fixture that outlives one."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor
        self.reports: list[pytest.TestReport] = []
        # A wider fixture that is a function may create, within one test, what it keeps for later ones. By the name
        # of each such fixture, these are the tests whose things stay for as long as it does.
        self.factories: dict[str, list[int]] = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Hook:
        self.reports = []
        number = self.supervisor.enter(item.nodeid, item, is_a_test=True)
        ran = yield
        failure = next((report.longreprtext for report in self.reports if report.failed), None)
        outcome: str | None = "passed" if failure is None else "failed"
        if ran.excinfo:
            outcome = "killed"
        elif failure is None and any(report.skipped for report in self.reports):
            outcome = None
        message = failure and failure.encode(errors="replace").decode()
        self.supervisor.tell("leave", number=number, outcome=outcome, message=message)
        used = [tests for name, tests in self.factories.items() if name in getattr(item, "fixturenames", ())]
        if used:
            used[0].append(number)
        else:
            self.supervisor.tell("release", number=number)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports = [*self.reports[-2:], report]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest) -> Hook:
        if fixturedef.scope == "function":
            yield
            return
        name = fixturedef.argname
        number = self.supervisor.enter(f"the {fixturedef.scope} fixture {name}", request.node, is_a_test=False)

        def release() -> None:
            for ended in [*self.factories.pop(name, []), number]:
                self.supervisor.tell("release", number=ended)

        # Finalizers run latest first, so this one follows the fixture's own.
        request.addfinalizer(release)
        made = yield
        if not made.excinfo and callable(made.get_result()):
            self.factories.setdefault(name, [])
        self.supervisor.tell("leave", number=number)

    def pytest_unconfigure(self) -> None:
        self.supervisor.replies.close()
        self.supervisor.socket.close()


def pytest_configure(config: pytest.Config) -> None:
    detour = json.loads(os.environ.get("SANDBOX_E2E_PROXY") or "null")
    if detour and os.path.exists(detour["socket"]):
        config.pluginmanager.register(Plugin(Supervisor(detour["run"], detour["socket"])))
