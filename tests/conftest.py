"""Fixtures and skip rules for every test that runs the real binaries, on the host or in a guest.

HPCD, HPCCTL and HPCD_WORKLOAD name the binaries, and HPCD_PMU_EVENTS the tables of events if they
are not the installed ones. With HPCD_STRICT_SKIPS=1, a skip is a failure unless harness/host.py
marks its reason as expected.

A test with the mark `engines` runs once on each engine, or on those that the mark names, and
HPCD_ENGINE keeps a run to one. Any other test gets perf, which starts faster.
"""

import os
import shutil
import signal
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest
from harness import TRACEPOINT, Binaries, Cgroup, Daemon, Rig, host, tracepoint

BINARIES = {"HPCD": "hpcd", "HPCCTL": "hpcctl", "HPCD_WORKLOAD": "workload"}
ENGINES = ("perf", "bpf")

Hook = Generator[None, Any, None]
hookwrapper: Callable[[Callable[[], Hook]], Callable[[], Hook]] = pytest.hookimpl(hookwrapper=True)


def pytest_configure() -> None:
    # A shell starts background jobs with SIGINT ignored, as nohup does SIGHUP and a command
    # substitution can SIGTSTP, and children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGTSTP, signal.SIG_DFL)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("engines")
    if marker and "engine" in metafunc.fixturenames:
        metafunc.parametrize("engine", marker.args or ENGINES, indirect=True)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    only = os.environ.get("HPCD_ENGINE")
    if not only:
        return
    if only not in ENGINES:
        raise pytest.UsageError(f"HPCD_ENGINE is {only!r}; set it to perf or bpf, or leave it out")

    def is_wanted(item: pytest.Item) -> bool:
        return not hasattr(item, "callspec") or item.callspec.params.get("engine", only) == only

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_runtest_setup(item: pytest.Item) -> None:
    for marker in item.iter_markers("needs"):
        host.require(*marker.args)


def _fail_unexpected_skip(report: Any) -> None:
    if os.environ.get("HPCD_STRICT_SKIPS") != "1" or not report.skipped:
        return
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
    reason = reason.removeprefix("Skipped: ")
    if reason not in host.EXPECTED_SKIPS:
        report.outcome = "failed"
        report.longrepr = f"skipped under HPCD_STRICT_SKIPS=1: {reason}"


@hookwrapper
def pytest_runtest_makereport() -> Hook:
    _fail_unexpected_skip((yield).get_result())


@hookwrapper
def pytest_make_collect_report() -> Hook:
    _fail_unexpected_skip((yield).get_result())


@pytest.fixture(scope="session")
def binaries() -> Iterator[Binaries]:
    """Copies that every user can run, wherever the checkout is."""
    for variable in BINARIES:
        if not Path(os.environ.get(variable, "")).is_file():
            pytest.exit(f"set {variable} to the built binary, or run 'make check'", returncode=2)
    folder = host.public_folder()
    for variable, name in BINARIES.items():
        shutil.copyfile(os.environ[variable], folder / name)
        (folder / name).chmod(0o755)
    if "HPCD_PMU_EVENTS" in os.environ:
        tables = folder / "tables"
        tables.mkdir()
        if host.meets("tables"):
            shutil.copytree(host.tables(), tables, dirs_exist_ok=True)
        tables.chmod(0o755)
        os.environ["HPCD_PMU_EVENTS"] = str(tables)
    yield Binaries(*(folder / name for name in BINARIES.values()))
    shutil.rmtree(folder)


@pytest.fixture
def engine(request: pytest.FixtureRequest) -> str:
    name = getattr(request, "param", "perf")
    if name == "bpf":
        host.require("bpf")
    return name


@pytest.fixture
def rig(binaries: Binaries, engine: str) -> Iterator[Rig]:
    with closing(Rig(binaries, engine)) as made:
        yield made


@pytest.fixture
def daemon(rig: Rig) -> Daemon:
    """A running hpcd with an empty configuration."""
    return rig.daemon()


@pytest.fixture
def cgroup(rig: Rig) -> Cgroup:
    """An empty cgroup of the test's own."""
    return rig.cgroup("job")


@pytest.fixture(scope="session")
def breakpoint_event(binaries: Binaries) -> str:
    """The breakpoint that fires once for each of the workload's hits."""
    host.require("breakpoints")
    with closing(Rig(binaries)) as made:
        return f"mem:{made.run(binaries.workload, 'address').out.strip()}:w"


@pytest.fixture(scope="session")
def held_tracepoint() -> Iterator[str]:
    """Its last user's close waits for the kernel, which takes longer than many a test."""
    with tracepoint.counted(TRACEPOINT):
        yield TRACEPOINT


@pytest.fixture
def hit(request: pytest.FixtureRequest) -> str:
    """An event that counts the workload's hits exactly, and that this user may open."""
    name = "held_tracepoint" if host.meets("tracepoints") else "breakpoint_event"
    return str(request.getfixturevalue(name))
