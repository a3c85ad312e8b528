"""Every hpcctl command in docs/users/migrating.md runs, on a modelled Intel server."""

import re
import shlex
from pathlib import Path

import pytest
from harness import until
from harness.machine import Machine
from harness.models import INTEL

PAGE = (Path(__file__).resolve().parents[2] / "docs/users/migrating.md").read_text()
COMMANDS = re.findall(r"\| `hpcctl (.*)` \|", PAGE)


def test_every_row_of_the_tables_is_found():
    assert len(COMMANDS) == PAGE.count("\n| `") > 0


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_runs_and_has_all_its_events(rig, command):
    daemon = Machine(rig, INTEL).daemon
    verb, *words = shlex.split(command)
    ours = {"./app": "true", "500ms": "1ms", "100ms": "1ms"}
    ours |= {"4242": rig.workload("gate").pid, "/batch/a": rig.cgroup("a").name}
    ctl = daemon.spawn_ctl(verb, *(ours.get(word, word) for word in words))

    def report():
        return "".join([ctl.out, ctl.err, *(file.read_text() for file in rig.folder.glob("*.csv"))])

    if verb == "watch" and "-n" not in words:
        until(report, "a header")
        for watch in daemon.watches():
            daemon.control.call("watch.stop", watch=watch)
    assert ctl.wait() == 0, ctl
    assert len(report().splitlines()) > 1
    # A search finds what is unavailable too.
    assert "unavailable" not in report() or words == ["cache"]
