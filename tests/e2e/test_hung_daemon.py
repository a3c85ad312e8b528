"""A daemon that hangs holds up neither a command nor somebody who wants out."""

import signal

import pytest
from harness import until


def test_run_returns_the_status_of_its_command(rig, daemon):
    command = (rig.binaries.workload, "gate", "exit=7")
    run = daemon.spawn_ctl("--timeout", "2s", "run", "-f", "json", "-o", "out", "--", *command)
    run.wait_for("ready\n")
    with daemon.frozen():
        run.close_input()
        assert run.wait() == 7
    assert "does not answer" in run.err
    assert '"incomplete":["disconnected"]' in (rig.folder / "out").read_text()


def test_watch_can_be_ended_before_it_has_a_header(rig, daemon):
    pid = rig.workload("gate").pid
    with daemon.frozen():
        watch = daemon.spawn_ctl("--timeout", "1h", "watch", "--pid", pid)
        until(lambda: watch.states() == {"S"}, "hpcctl to wait")
        watch.signal(signal.SIGTERM)
        assert watch.wait() == -signal.SIGTERM


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2])
def test_run_passes_a_schedulers_warning_on(rig, daemon, number):
    run = daemon.spawn_ctl("run", "--", rig.binaries.workload, "gate")
    run.wait_for("ready\n")
    run.signal(number)
    assert run.wait() == 128 + number
    assert f"killed by {number.name} after" in run.err
