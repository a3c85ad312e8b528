"""hpcctl pause: what it asks for, and when and how the command starts."""

import os

import pytest
from harness import ALICE, until
from harness.machine import Machine
from harness.models import INTEL
from harness.replay import replay

TOUCH = ["touch", "started"]


def test_the_command_waits_for_the_answer_and_then_is_the_process_that_asked(rig):
    script = "touch started; echo $$; ls /proc/$$/fd; exit 7"
    with replay(rig, "pause", "--job", "12", "sh", "-c", script) as daemon:
        assert (daemon.request["method"], daemon.request["params"]) == (
            "pause.start",
            {"job": "12"},
        )
        assert not (rig.folder / "started").exists()
        daemon.answer({"cpus": "0-3", "job": "12", "limit_ns": 3600 * 10**9})
        assert daemon.ctl.wait() == 7
    assert daemon.ctl.out.split() == [str(daemon.ctl.pid), "0", "1", "2"]
    said = "hpcctl: hardware counters are free on CPUs 0-3 (job 12), for up to 1h 00m\n"
    assert daemon.ctl.err == said


@pytest.mark.parametrize(("given", "seen"), [("-uLIKWID_FORCE", "1"), ("LIKWID_FORCE=0", "0")])
def test_likwid_is_told_to_take_the_counters_that_hpcd_has_switched_off(rig, given, seen):
    with replay(rig, "pause", "printenv", "LIKWID_FORCE", wrapper=["env", given]) as daemon:
        daemon.answer({"cpus": "0"})
        assert daemon.ctl.wait() == 0
    assert daemon.ctl.out.strip() == seen


def test_a_refusal_keeps_the_command_from_starting(rig):
    with replay(rig, "pause", "--", *TOUCH) as daemon:
        daemon.refuse("denied", "you are in no job")
        assert daemon.ctl.wait() == 1
    assert daemon.ctl.err == "hpcctl: touch was not started: you are in no job\n"
    assert not (rig.folder / "started").exists()


def test_so_does_a_daemon_that_is_silent_or_a_named_socket_that_is_absent(rig):
    with replay(rig, "pause", "--timeout", "50ms", *TOUCH) as daemon:
        assert daemon.ctl.wait() == 1
    assert "did not answer" in daemon.ctl.err
    assert "cannot reach" in rig.run(rig.binaries.hpcctl, "pause", *TOUCH, status=1).err
    assert not (rig.folder / "started").exists()


@pytest.mark.parametrize(("command", "status"), [("./absent", 127), (os.devnull, 126)])
def test_a_command_that_cannot_run_gives_a_shells_status(rig, command, status):
    with replay(rig, "pause", command) as daemon:
        daemon.answer({"cpus": "0"})
        assert daemon.ctl.wait() == status
    assert f"cannot run {command}" in daemon.ctl.err


def test_with_no_daemon_there_is_nothing_to_pause_and_none_is_started(rig):
    script = "read -r children </proc/$$/task/$$/children; echo ran $children"
    ctl = rig.private_ctl("pause", "sh", "-c", script)
    assert ctl.out == "ran\n"
    assert ctl.err.endswith("nothing to pause\n")
    assert ctl.err.count("\n") == 1


def test_it_needs_a_command(rig):
    assert "COMMAND" in rig.run(rig.binaries.hpcctl, "pause", "--job", "1", status=2).err


def test_the_real_daemon_pauses_for_as_long_as_the_command_runs(rig):
    daemon = Machine(rig, INTEL).daemon
    inside = daemon.ctl("pause", rig.binaries.hpcctl, "--socket", daemon.socket, "status").out
    assert "paused        CPUs 0-7 by uid 0" in inside
    until(lambda: not daemon.status()["pauses"], "the pause to end")
    refused = daemon.ctl("pause", "echo", "ran", user=ALICE, status=1)
    assert (refused.out, "echo was not started" in refused.err) == ("", True)
