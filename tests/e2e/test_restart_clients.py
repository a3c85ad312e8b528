"""hpcctl across the daemon's restart, and when the daemon never returns."""

import signal
from pathlib import Path

import pytest
from harness import check_stream, parse_lines, until

pytestmark = pytest.mark.needs("cgroup2")


@pytest.fixture(params=[signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def number(request):
    return request.param


@pytest.fixture
def daemon(rig):
    return rig.daemon(store=True)


def follow(daemon, *args):
    ctl = daemon.spawn_ctl("watch", *args, "-f", "json")
    ctl.wait_for('"header"')
    daemon.wait_until_saved()
    return ctl


def wait_for_total(ctl, event, total):
    until(lambda: check_stream(ctl.records, ended=False).totals[event] == total, "the samples")


def outcome(stream):
    return stream.totals, stream.summary["end"], stream.summary["complete"]


def test_watch_goes_on_through_several_restarts(rig, daemon, hit, number):
    workload = rig.workload(*["gate", "hits=100", "gate", "hits=7"] * 3, "gate")
    ctl = follow(daemon, "--pid", workload.pid, "-e", hit, "-I5ms")
    for rounds in range(1, 4):
        workload.advance()
        wait_for_total(ctl, hit, rounds * 107 - 7)
        with daemon.down(number):
            workload.advance()
    workload.finish()
    stream = ctl.stream()
    assert outcome(stream) == ({hit: 321}, "exited", True)
    assert [(gap["reason"], gap["counts"]) for gap in stream.gaps] == [("restart", {hit: 7})] * 3
    assert sum(r["dt_ns"] for r in stream.samples + stream.gaps) == stream.summary["elapsed_ns"]
    until(lambda: len(daemon.store.names()) <= 1, "the store to keep only inotify")


def test_watch_gets_the_summary_of_a_target_that_exited_meanwhile(rig, daemon, hit, number):
    workload = rig.workload("gate", "hits=42")
    ctl = follow(daemon, "--pid", workload.pid, "-e", hit, "-I5ms")
    with daemon.down(number):
        workload.finish()
    assert outcome(ctl.stream()) == ({hit: 42}, "exited", True)


@pytest.mark.engines
def test_watch_gets_the_summary_of_a_job_that_ended_before_it_was_back(daemon, cgroup, hit, number):
    jobs = daemon.jobs
    jobs.start("7", cgroup, events=hit)
    ctl = follow(daemon, "--job", "7", "-I5ms")
    ctl.signal(signal.SIGSTOP)
    with daemon.down(number):
        jobs.work(cgroup, 42)
    jobs.stop("7")
    jobs.work(cgroup, 100)
    daemon.wait_until_saved()
    daemon.restart(number)
    ctl.signal(signal.SIGCONT)
    assert outcome(ctl.stream()) == ({hit: 42}, "job-ended", True)


@pytest.mark.engines
def test_a_resumed_watch_still_ends_with_its_client(daemon, cgroup, hit, number):
    stopped, killed = (follow(daemon, "--cgroup", cgroup.name, "-e", hit) for _ in range(2))
    with daemon.down(number):
        daemon.jobs.work(cgroup, 42)
    for ctl in (stopped, killed):
        ctl.wait_for('"restart"')
    stopped.signal(signal.SIGINT)
    killed.kill()
    assert outcome(stopped.stream()) == ({hit: 42}, "stopped", True)
    until(lambda: not daemon.watches(), "the watches to end")


@pytest.mark.engines
def test_a_guest_of_a_detached_watch_goes_on(daemon, cgroup, hit, number):
    watch = daemon.control.detach(cgroup=cgroup.name, events=hit, interval_ns=5_000_000)
    ctl = follow(daemon, "--id", watch)
    daemon.jobs.work(cgroup, 40)
    with daemon.down(number):
        daemon.jobs.work(cgroup, 2)
    wait_for_total(ctl, hit, 42)
    cgroup.remove()
    assert outcome(ctl.stream()) == ({hit: 42}, "removed", True)


@pytest.mark.parametrize("exits_meanwhile", [False, True])
def test_run_reports_the_exact_total_and_the_status(rig, daemon, hit, number, exits_meanwhile):
    report = rig.folder / "report"
    steps = ("hits=1", "gate", "hits=20", "gate", "hits=300", "exit=3")
    options = ("-e", hit, "-f", "json", "-o", report)
    ctl = daemon.spawn_ctl("run", *options, "--", rig.binaries.workload, *steps)
    ctl.wait_for("ready\n")
    daemon.wait_until_saved()
    (listed,) = daemon.watches().values()
    with daemon.down(number):
        ctl.write(b"x")
        ctl.wait_for("ready\n", 2)
        if exits_meanwhile:
            ctl.write(b"x")
            stat = Path(f"/proc/{listed['pid']}/stat")
            until(lambda: ") Z " in stat.read_text(), "the command to exit")
    ctl.close_input()
    assert ctl.wait() == 3, ctl
    assert outcome(check_stream(parse_lines(report.read_text()))) == ({hit: 321}, "exited", True)


@pytest.mark.engines
def test_watch_writes_its_own_summary_if_the_daemon_never_returns(daemon, cgroup, hit):
    ctl = follow(daemon, "--cgroup", cgroup.name, "-e", hit, "-I5ms", "--timeout", "2s")
    daemon.jobs.work(cgroup, 42)
    wait_for_total(ctl, hit, 42)
    daemon.stop()
    assert (ctl.wait(), "did not come back" in ctl.err) == (1, True)
    assert outcome(check_stream(ctl.records)) == ({hit: 42}, "disconnected", False)


@pytest.mark.engines
def test_watch_writes_its_own_summary_if_the_daemon_has_forgotten_it(daemon, cgroup):
    ctl = follow(daemon, "--cgroup", cgroup.name, "-e", "cs")
    with daemon.down():
        daemon.state_file.unlink()
    assert (ctl.wait(), "restarted and cannot go on" in ctl.err) == (1, True)
    assert check_stream(ctl.records).summary["incomplete"] == ["disconnected"]


def test_samples_from_before_a_crash_count_towards_the_number_asked_for(rig, daemon):
    ctl = follow(daemon, "--pid", rig.workload("gate").pid, "-I50ms", "-n40")
    until(lambda: len(ctl.records) > 10, "some samples")
    daemon.restart(signal.SIGKILL)
    stream = ctl.stream()
    assert stream.summary["end"] == "samples" and len(stream.samples) == 40
