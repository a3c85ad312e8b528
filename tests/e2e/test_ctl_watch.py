"""hpcctl watch, list and stop, and the command line as a whole."""

import os
import re
import signal

import pytest
from harness import MS, check_stream, parse_lines, until

JSON = ["-f", "json"]


@pytest.fixture
def pid(rig):
    return rig.workload("gate").pid


def start(daemon, *options):
    """Start hpcctl watch, and wait for the header that says that it counts."""
    ctl = daemon.spawn_ctl("watch", *JSON, *options)
    ctl.wait_for('"type":"header"')
    return ctl


def test_a_watch_ends_with_its_process(rig, daemon, hit):
    workload = rig.workload("tree=50")
    ctl = start(daemon, "--pid", workload.pid, "-e", hit, "-e", "task-clock,faults", "-I", "10ms")
    workload.finish()
    stream = ctl.stream()
    assert list(stream.events) == [hit, "task-clock", "faults"]
    assert (stream.totals[hit], stream.summary["end"], ctl.err) == (1000, "exited", "")


def test_a_number_of_samples(daemon, pid):
    stream = daemon.ctl("watch", *JSON, "--pid", pid, "-I", "2.5ms", "-n", 4).stream()
    assert stream.header["interval_ns"] == 2_500_000
    assert (len(stream.samples), stream.summary["end"]) == (4, "samples")


def test_an_interval_of_zero_reads_once_at_the_end(rig, daemon, hit):
    workload = rig.workload("gate", "trickle=20")
    ctl = start(daemon, "--pid", workload.pid, "-e", hit, "-I", 0)
    workload.finish()
    assert [sample["counts"] for sample in ctl.stream().samples] == [{hit: 20}]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_gives_a_summary_and_success(rig, daemon, hit, name):
    workload = rig.workload("gate", "hits=33", "gate")
    ctl = start(daemon, "--pid", workload.pid, "-e", hit, "-I", "1m")
    workload.advance()
    ctl.signal(signal.Signals[name])
    stream = ctl.stream()
    assert (stream.totals, stream.summary["end"]) == ({hit: 33}, "stopped")
    assert (daemon.watches(), workload.status) == ({}, None)


def test_a_reader_that_goes_away_ends_the_watch(daemon, pid):
    reader, writer = os.pipe()
    ctl = daemon.spawn_ctl("watch", "--pid", pid, "-I", "1ms", stdout=writer)
    os.close(writer)
    assert os.read(reader, 8) == b"counting"
    os.close(reader)
    assert ctl.wait() in (1, -signal.SIGPIPE)
    until(lambda: daemon.watches() == {}, "the watch to end")


def test_an_output_file_is_replaced_only_once_counting_begins(rig, daemon, pid):
    old, new = rig.folder / "old", rig.folder / "new"
    old.write_text("precious\n" * 1000)
    for path in (old, new):
        daemon.ctl("watch", "--pid", pid, "-e", "cycels", "-o", path, status=1)
    assert (old.read_text(), new.exists()) == ("precious\n" * 1000, False)

    ctl = daemon.ctl("watch", *JSON, "--pid", pid, "-I", "1ms", "-n", 1, "-o", old)
    assert ctl.out == ""
    assert check_stream(parse_lines(old.read_text())).summary["end"] == "samples"


def test_output_that_cannot_be_written_is_a_failure(daemon, pid):
    for verb in (["watch", "--pid", pid], ["status"]):
        assert "No space" in daemon.ctl(*verb, "-o", "/dev/full", status=1).err


def test_detach_list_join_and_stop(rig, daemon, hit):
    workload = rig.workload("gate", "hits=40", "gate", "hits=2", "gate")
    detach = daemon.ctl("watch", "--pid", workload.pid, "-e", hit, "-I", "5ms", "--detach")
    watch = detach.out.removesuffix("\n")
    (listed,) = daemon.ctl("list", *JSON).records
    assert (listed["watch"], listed["pid"], listed["detached"]) == (watch, workload.pid, True)

    leaver, stayer = start(daemon, "--id", watch), start(daemon, "--id", watch)
    workload.advance()
    until(lambda: check_stream(leaver.records, ended=False).totals == {hit: 40}, "the hits")
    leaver.signal(signal.SIGINT)
    assert (leaver.stream().totals, leaver.stream().summary["end"]) == ({hit: 40}, "unsubscribed")

    workload.advance()
    (summary,) = daemon.ctl("stop", watch, *JSON).records
    assert summary["totals"] == {hit: 42}
    assert summary == stayer.stream().summary == daemon.logged_stream(watch).summary
    assert "hpcctl list" in daemon.ctl("stop", watch, status=1).err


def test_a_watch_is_not_stopped_if_its_summary_has_nowhere_to_go(daemon, pid):
    watch = daemon.control.detach(pid=pid)
    daemon.ctl("stop", watch, "-o", "no/such", status=1)
    assert list(daemon.watches()) == [watch]


def test_a_cgroup_may_be_named_from_the_working_directory(rig, daemon, cgroup):
    ctl = [rig.binaries.hpcctl, "--socket", daemon.socket, "watch", *JSON, "-I", "1ms", "-n", 1]
    stream = rig.run("env", "-C", cgroup.path, *ctl, "--cgroup", ".").stream()
    assert stream.header["cgroup"] == cgroup.name


def test_the_socket_comes_from_the_flag_or_else_the_environment(rig, daemon):
    ctl, named = rig.binaries.hpcctl, {"HPCD_SOCKET": str(daemon.socket)}
    assert rig.run(ctl, "status", *JSON, env=named).records[0]["pid"] == daemon.process.pid
    assert rig.run(ctl, "status", *JSON, "--socket", daemon.socket).records[0]["admin"]
    assert "other.sock" in rig.run(ctl, "--socket", "other.sock", "list", env=named, status=1).err


def test_a_daemon_that_does_not_answer_is_given_up_on(daemon):
    with daemon.frozen():
        assert "answer" in daemon.ctl("status", "--timeout", "50ms", status=1).err


def test_failures_exit_with_1_and_say_why(rig, daemon, pid):
    for args, text in [
        (["--pid", rig.run("true").pid], "no process"),
        (["--pid", pid, "-e", "task-clok"], "task-clock"),
        (["--id", "nothing"], "no watch"),
    ]:
        ctl = daemon.ctl("watch", *args, status=1)
        assert (ctl.out, ctl.err.startswith("hpcctl: "), text in ctl.err) == ("", True, True), ctl


def test_wrong_usage_exits_with_2_and_says_what_is_right(daemon, pid):
    watch = ["watch", "--pid", pid]
    for args, text in [
        ([], "hpcctl run"),
        (["wacth"], "watch"),
        (["watch"], "--pid"),
        (["run"], "COMMAND"),
        (["stop"], "WATCH"),
        (["list", "stray"], "stray"),
        (["list", "-e", "cs"], "-e"),
        (["watch", "--pid"], "needs a value"),
        (["watch", "--pid", "-1"], "above 0"),
        (["watch", "--pid", "12x"], "12x"),
        (["watch", "--id", "x", "-I", "1s"], "--id"),
        ([*watch, "--system"], "one of"),
        ([*watch, "--pid", pid], "twice"),
        ([*watch, "--intervall", "1s"], "--interval"),
        ([*watch, "--per-cpu=yes"], "--per-cpu"),
        ([*watch, "-Z"], "-Z"),
        ([*watch, "-I", "100"], "unit"),
        ([*watch, "-I", "1us"], "50us"),
        ([*watch, "-I", 0, "-n", 1], "interval"),
        ([*watch, "-n", 0], "above 0"),
        ([*watch, "-f", "xml"], "csv"),
        ([*watch, "--mode", "both"], "kernel"),
        ([*watch, "-C", "first"], "0-3,8"),
    ]:
        ctl = daemon.ctl(*args, status=2)
        assert (ctl.out, text in ctl.err, "--help" in ctl.err) == ("", True, True), ctl


def test_help_and_version_need_no_daemon(rig):
    ctl = rig.binaries.hpcctl
    overview = rig.run(ctl, "--help").out
    for verb in ("watch", "run", "list", "stop", "events", "status"):
        assert f"\n  {verb} " in overview
        assert rig.run(ctl, verb, "--help").out.startswith(f"Usage: hpcctl {verb} ")
    assert re.fullmatch(r"hpcctl \d\S*\n", rig.run(ctl, "--version").out)


@pytest.mark.needs("perf", "no-system-daemon")
def test_a_private_daemon_survives_the_terminals_interrupt(rig, hit):
    workload = rig.workload("gate", "hits=8", "gate")
    options = ["--pid", workload.pid, "-e", hit, *JSON, "-I", "1m"]
    ctl = rig.spawn(rig.binaries.hpcctl, "watch", *options, env={"HPCD_SOCKET": ""})
    ctl.wait_for('"type":"header"')
    workload.advance()
    os.killpg(ctl.pid, signal.SIGINT)
    assert ctl.stream().totals == {hit: 8}
    assert ctl.stream().header["interval_ns"] == 60_000 * MS
