"""Restarts with no descriptor store: the counters stop, and jobs come back from saved state."""

import json
import signal

import pytest
from harness import ALICE, MS, check_stream, until
from harness.state import resealed

pytestmark = [pytest.mark.needs("cgroup2"), pytest.mark.engines]

each_signal = pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])


@pytest.fixture
def daemon(rig, hit):
    return rig.daemon(f"job_events = {hit}\njob_interval = 5ms\nlog_rotate_size = 8K\n")


@pytest.fixture
def jobs(daemon):
    return daemon.jobs


@pytest.fixture
def saved(daemon, jobs, cgroup):
    """The lines of state that a daemon has left: a finished job, and job 7 with 100 hits."""
    jobs.start("finished", cgroup)
    jobs.stop("finished")
    watch = jobs.start("7", cgroup)["watch"]
    until(lambda: watch in daemon.saved(), "a save before the last")
    jobs.work(cgroup, 100)
    daemon.stop()
    return daemon.state_file.read_text().splitlines(keepends=True)


def with_first_line(lines, **changes):
    return resealed("".join([json.dumps(json.loads(lines[0]) | changes) + "\n", *lines[1:]]))


@each_signal
def test_a_job_comes_back_with_its_last_tick_and_a_gap(daemon, jobs, cgroup, hit, number):
    started = jobs.start("7", cgroup, uid=ALICE.uid, labels={"k": "v"})
    daemon.wait_until_saved()
    jobs.work(cgroup, 100)
    daemon.wait_for_logged(started["watch"], hit, 100)
    until(lambda: len(daemon.log_files()) > 2, "the log to rotate")
    with daemon.down(number):
        jobs.work(cgroup, 5000)
    jobs.wait_for_counters(1)
    jobs.work(cgroup, 23)
    summary = jobs.stop("7")
    assert (started | {"owner": ALICE.uid, "labels": {"k": "v"}}).items() <= summary.items()
    assert (summary["totals"], summary["incomplete"]) == ({hit: 123}, ["restart"])
    assert summary["missed_cpu_ns"] > 0
    stream = daemon.logged_stream(started["watch"])
    assert [(gap["reason"], gap["counts"]) for gap in stream.gaps] == [("restart", {hit: None})]
    assert sum(r["dt_ns"] for r in stream.samples + stream.gaps) == summary["elapsed_ns"]


def test_an_orderly_stop_keeps_what_no_tick_has_read(daemon, jobs, cgroup, hit):
    jobs.start("7", cgroup, interval_ns=0)
    jobs.work(cgroup, 100)
    daemon.restart()
    summary = jobs.stop("7")
    assert summary["totals"] == {hit: 100}
    assert sum(row["counts"][hit] for row in summary["cpu_totals"]) == 100


@each_signal
def test_a_job_whose_cgroup_went_meanwhile_waits_for_the_next(daemon, jobs, cgroup, hit, number):
    watch = jobs.start("7", cgroup)["watch"]
    daemon.wait_until_saved()
    jobs.work(cgroup, 100)
    daemon.wait_for_logged(watch, hit, 100)
    with daemon.down(number):
        cgroup.remove()
    assert jobs.running()["7"]["state"] == "idle"
    jobs.step(cgroup, 23)
    summary = jobs.stop("7")
    assert (summary["totals"], summary["incomplete"]) == ({hit: 123}, ["restart"])
    assert not summary["usage"]["exact"]


@each_signal
def test_a_waiting_job_cannot_know_what_it_missed(rig, daemon, jobs, hit, number):
    jobs.start("7", rig.subtree / "job")
    daemon.wait_until_saved()
    daemon.restart(number)
    jobs.step(rig.subtree / "job", 23)
    summary = jobs.stop("7")
    assert (summary["totals"], summary["incomplete"]) == ({hit: 23}, ["restart"])


def test_an_orderly_stop_ends_every_other_watch(daemon, jobs, cgroup):
    own = jobs.start("7", cgroup)["watch"]
    others = [daemon.control.detach(job="7"), daemon.control.detach(cgroup=cgroup.name)]
    daemon.restart()
    assert list(daemon.watches()) == [own]
    assert [daemon.logged_stream(watch).summary["end"] for watch in others] == ["shutdown"] * 2


def test_a_detached_watch_goes_on_after_a_crash(daemon, jobs, cgroup, hit):
    watch = daemon.control.detach(cgroup=cgroup.name, events=hit, interval_ns=5 * MS)
    jobs.work(cgroup, 100)
    daemon.wait_for_logged(watch, hit, 100)
    daemon.wait_until_saved()
    daemon.restart(signal.SIGKILL)
    jobs.wait_for_counters(1)
    jobs.work(cgroup, 23)
    cgroup.remove()
    stream = daemon.logged_stream(watch)
    assert (stream.totals, stream.summary["incomplete"]) == ({hit: 123}, ["restart"])


def test_hpcctl_goes_on_after_a_crash_with_what_it_had_seen(daemon, jobs, cgroup, hit):
    ctl = daemon.spawn_ctl("watch", "--cgroup", cgroup.name, "-e", hit, "-I5ms", "-f", "json")
    ctl.wait_for('"header"')
    daemon.wait_until_saved()
    jobs.work(cgroup, 100)
    until(lambda: check_stream(ctl.records, ended=False).totals[hit] == 100, "the samples")
    daemon.restart(signal.SIGKILL)
    ctl.wait_for('"restart"')
    jobs.wait_for_counters(1)
    jobs.work(cgroup, 23)
    cgroup.remove()
    stream = ctl.stream()
    assert (stream.totals, stream.summary["incomplete"]) == ({hit: 123}, ["restart"])


def test_state_that_is_cut_short_is_made_up_from_the_log(daemon, jobs, saved, hit):
    daemon.state_file.write_text("".join(saved)[:-40])
    daemon.start()
    assert "1 damaged line" in daemon.process.err
    summary = jobs.stop("7")
    assert (summary["totals"], summary["incomplete"]) == ({hit: 100}, ["restart"])


def test_damaged_lines_are_passed_over(daemon, jobs, saved, hit):
    junk = ["\0\0\0\n", "[]\n", '{"type":"summary"}\n', '{"type":"watch","watch":"short"}\n']
    daemon.state_file.write_text(resealed("".join([*junk, *saved[1:], '{"type":"later"}\n'])))
    daemon.start()
    assert "3 damaged lines" in daemon.process.err
    assert "cannot resume watch short" in daemon.process.err
    assert jobs.stop("7")["totals"] == {hit: 100}
    assert [summary["job"] for summary in jobs.history()] == ["7", "finished"]


def test_no_damaged_field_keeps_the_daemon_from_starting(daemon, jobs, saved):
    good = json.loads(saved[-1])
    del good["sum"]
    lines = []
    for junk in (None, "x", -1, 2**62, [], [[7, "x"]], {}):
        variants = [{key: junk} for key in good]
        variants += [{"job": good["job"] | {key: junk}} for key in good["job"]]
        for variant in variants:
            name = f"{len(lines):0{len(good['watch'])}}"
            own = {"watch": name, "target": {"job": name}, "interval_ns": 0, "logged": False}
            lines.append(json.dumps(good | own | variant) + "\n")
    daemon.state_file.write_text(resealed("".join(saved + lines)))
    daemon.start()
    assert jobs.show("finished")["end"] == "stopped"
    for job in jobs.running():
        assert jobs.show(job)["job"] == job


def test_a_watch_whose_scope_is_lost_does_not_count_the_system(daemon, cgroup, hit):
    watch = daemon.control.detach(cgroup=cgroup.name, events=hit)
    daemon.wait_until_saved()
    with daemon.down(signal.SIGKILL):
        daemon.state_file.write_text(
            resealed(daemon.state_file.read_text().replace('"scope"', '"scrap"'))
        )
    assert daemon.logged_stream(watch).summary["end"] == "not-attached"


def test_state_from_a_later_release_is_left_alone(rig, daemon, saved):
    text = with_first_line(saved, format=1000)
    daemon.state_file.write_text(text)
    assert "later release" in rig.run(*daemon.argv, status=1).err
    assert daemon.state_file.read_text() == text


def test_state_of_format_1_is_left_alone(rig, daemon, saved):
    """That format had no checksums."""
    text = '{"type":"state","format":1,"boot":"another"}\n{"type":"watch"}\n'
    daemon.state_file.write_text(text)
    complaint = rig.run(*daemon.argv, status=1).err
    assert "in format 1" in complaint and "move the file away" in complaint
    assert daemon.state_file.read_text() == text


@pytest.mark.parametrize("edit", [('"sum"', '"sun"'), ('"format":2', '"format":1')])
def test_a_line_with_no_checksum_or_a_wrong_one_is_damaged(daemon, saved, edit):
    daemon.state_file.write_text("".join([saved[0].replace(*edit), *saved[1:]]))
    daemon.start()
    assert "state.jsonl:1: passed over 1 damaged line" in daemon.process.err


def test_a_reboot_ends_the_jobs_and_keeps_their_totals(daemon, jobs, saved, hit):
    daemon.state_file.write_text(with_first_line(saved, boot="another"))
    daemon.start()
    assert (jobs.running(), jobs.counters()) == ({}, 0)
    summary = jobs.stop("7")
    assert (summary["end"], summary["totals"], summary["complete"]) == ("reboot", {hit: 100}, False)
    assert [summary["job"] for summary in jobs.history()] == ["7", "finished"]


def test_a_job_whose_end_only_the_log_knows_stays_ended(daemon, jobs, saved):
    daemon.start()
    summary = jobs.stop("7")
    with daemon.down():
        daemon.state_file.write_text("".join(saved))
    assert (jobs.running(), jobs.history(job="7")) == ({}, [summary])


def test_two_daemons_cannot_share_state(rig, daemon):
    other = rig.daemon(start=False)
    result = rig.run(*other.argv, "--state-dir", daemon.state_dir, status=1)
    assert "another hpcd keeps its state" in result.err


def test_a_state_that_is_rewritten_in_parts_keeps_what_changed_meanwhile(daemon, jobs, cgroup):
    """Each job's line is half of a part, and every request changes a job or replaces one."""
    padding = {f"k{n}": "v" * 1000 for n in range(30)}
    running = {}
    daemon.wait_until_saved()
    inode = daemon.state_file.stat().st_ino
    for turn in range(2000):
        name = str(turn % 40)
        if turn % 7 == 0 and name in running:
            jobs.stop(name)
        labels = padding | {"turn": str(turn)}
        watch = jobs.start(name, cgroup, interval_ns=0, labels=labels)["watch"]
        running[name] = (watch, str(turn))
        if daemon.state_file.stat().st_ino != inode:
            break
    assert turn > 40
    assert daemon.state_file.stat().st_ino != inode
    daemon.wait_until_saved()
    daemon.restart(signal.SIGKILL)
    found = {w["job"]: (w["watch"], w["labels"]["turn"]) for w in daemon.watches().values()}
    assert found == running


@pytest.mark.engines("perf")
def test_a_change_to_many_jobs_is_saved_whole_with_no_further_event(rig):
    """Their lines take several turns of the loop to gather."""
    daemon = rig.daemon()
    labels = {f"k{n}": "v" * 200 for n in range(16)}
    watches = [
        daemon.jobs.start(str(n), rig.subtree / f"job{n}", events="task-clock", labels=labels)
        for n in range(40)
    ]
    daemon.wait_until_saved()
    before = len(daemon.saved())
    daemon.reload("")
    lines = [f'{{"type":"watch","watch":"{started["watch"]}"' for started in watches]
    until(lambda: all(line in daemon.saved()[before:] for line in lines), "every job's line")
    assert len(daemon.saved()) - before > 2 * 64 * 1024
