"""hpcctl run: the command's input, output, status and signals stay its own."""

import signal
from contextlib import suppress
from pathlib import Path

import pytest
from harness import ALICE, check_stream, host, parse_lines

JSON = ["-f", "json"]


def children_of(pid):
    children = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"\nPPid:\t{pid}\n".encode() in (folder / "status").read_bytes():
                children.append(folder)
    return children


def test_input_and_output_are_left_alone_and_the_report_goes_to_stderr(daemon):
    ctl = daemon.ctl("run", "--", "cat", stdin=b"one\n\x00\xff two")
    assert ctl.out == "one\n\x00\udcff two"
    assert "exited after" in ctl.err
    assert "task-clock" in ctl.err


def test_with_a_file_the_report_leaves_stderr_alone(rig, daemon):
    report = rig.folder / "report"
    report.write_text("an older and much longer report\n" * 1000)
    ctl = daemon.ctl("run", *JSON, "-o", report, "--", "sh", "-c", "echo out; echo err >&2")
    assert (ctl.out, ctl.err) == ("out\n", "err\n")
    assert len(check_stream(parse_lines(report.read_text())).samples) == 1


def test_the_command_inherits_no_descriptor_and_no_signal_mask(rig, daemon):
    for command in (["ls", "/proc/self/fd"], ["grep", "^Sig[BI]", "/proc/self/status"]):
        counted = daemon.ctl("run", "-o", rig.folder / "report", "--", *command)
        assert counted.out == rig.run(*command).out


def test_the_commands_options_are_its_own(daemon):
    assert daemon.ctl("run", "echo", "-f", "x", "--help", "a  b").out == "-f x --help a  b\n"


@pytest.mark.parametrize("target", ["command", "system"])
def test_the_exit_status_is_the_commands(rig, daemon, target):
    if target == "system":
        host.require("system")
    options = [*JSON, "--system"] if target == "system" else JSON
    for command, status in [
        ([rig.binaries.workload, "exit=3"], 3),
        ([rig.binaries.workload, "exit=255"], 255),
        (["sh", "-c", "kill -KILL $$"], 128 + signal.SIGKILL),
    ]:
        ctl = daemon.ctl("run", *options, "--", *command, status=status)
        assert check_stream(parse_lines(ctl.err)).summary["complete"]


def test_a_command_that_cannot_run(rig, daemon):
    (rig.folder / "plain").touch()
    for command, status, cause in [("./absent", 127, "No such file"), ("./plain", 126, "denied")]:
        said = daemon.ctl("run", "--", command, status=status).err
        assert f"cannot run {command}" in said
        assert cause in said


def test_the_command_does_not_run_if_it_cannot_be_counted(rig, daemon):
    witness = rig.folder / "ran"
    assert "cycles" in daemon.ctl("run", "-e", "cycels", "touch", witness, status=1).err
    assert "cannot write" in daemon.ctl("run", "-o", "no/such", "touch", witness, status=1).err
    assert "absent.sock" in rig.run(rig.binaries.hpcctl, "run", "touch", witness, status=1).err
    assert not witness.exists()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_is_passed_on_and_the_summary_still_comes(rig, daemon, hit, name):
    number = signal.Signals[name]
    ctl = daemon.spawn_ctl("run", *JSON, "-e", hit, rig.binaries.workload, "hits=17", "gate")
    ctl.wait_for("ready")
    ctl.signal(number)
    assert ctl.wait() == 128 + number
    assert check_stream(parse_lines(ctl.err)).totals == {hit: 17}


def test_the_command_outlives_a_watch_that_is_stopped(rig, daemon):
    ctl = daemon.spawn_ctl("run", *JSON, rig.binaries.workload, "gate", "gate", "exit=5")
    ctl.wait_for("ready")
    (watch,) = daemon.watches()
    daemon.control.call("watch.stop", watch=watch)
    ctl.wait_for('"end":"stopped"', stderr=True)
    ctl.close_input()
    assert (ctl.wait(), ctl.out) == (5, "ready\nready\n")


@pytest.mark.needs("no-system-daemon")
def test_a_private_daemon_stands_in_says_so_once_and_goes(rig, hit):
    command = ["run", *JSON, "-e", hit, rig.binaries.workload, "forks=25", "gate"]
    ctl = rig.spawn(rig.binaries.hpcctl, *command, env={"HPCD_SOCKET": ""})
    ctl.wait_for("ready")
    children = children_of(ctl.pid)
    ctl.close_input()
    assert ctl.wait() == 0
    notice, _, report = ctl.err.partition("\n")
    assert "private" in notice
    assert check_stream(parse_lines(report)).totals == {hit: 25}
    assert len(children) == 3  # the daemon, the command, and the witness of signals
    assert not any(child.exists() for child in children)


@pytest.mark.needs("no-system-daemon")
def test_an_unprivileged_private_daemon_counts_or_says_what_to_do(rig):
    user = ALICE if host.meets("root") else None
    command = ["run", *JSON, "-o", "-", rig.binaries.workload, "faults=900"]
    ctl = rig.spawn(rig.binaries.hpcctl, *command, user=user, env={"HPCD_SOCKET": ""})
    # Levels above 2 shut users out only on kernels that carry Debian's patch.
    if ctl.wait() == 1 and (host.paranoid() > 2 or not host.meets("perf")):
        assert "perf_event_paranoid" in ctl.err
        assert "sudo" in ctl.err
    else:
        assert ctl.stream().totals["page-faults"] >= 900
        assert ctl.stream().summary["complete"]


@pytest.mark.needs("system")
def test_an_unprivileged_private_daemon_has_no_more_rights_than_its_user(rig):
    pid = rig.workload("gate").pid
    ctl = rig.private_ctl("watch", "--pid", pid, "-n", 1, user=ALICE, status=1)
    assert "sudo" in ctl.err
    assert ctl.out == ""


def test_only_counting_falls_back_on_a_private_daemon(rig):
    pid = rig.workload("gate").pid
    for verb in (["list"], ["status"], ["stop", "x"], ["watch", "--pid", pid, "--detach"]):
        said = rig.private_ctl(*verb, status=1).err
        assert host.DEFAULT_SOCKET in said
        assert "using a private" not in said
