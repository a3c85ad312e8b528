"""Jobs that come and go while counters change, or while there are none, and users who crowd out."""

import os
import signal
import socket

import pytest
from harness import ALICE, BOB, MS, host, until
from harness.mishaps import Mishaps
from test_upgrade import released  # noqa: F401

pytestmark = pytest.mark.needs("cgroup2")


@pytest.fixture
def config(rig, hit):
    return f"job_discovery = yes\njob_events = {hit}\njob_cgroups = {rig.subtree.name}/job_%j\n"


def outcome(summary, hit):
    return summary["totals"][hit], summary.get("incomplete")


def burn(rig, cgroup, ms):
    """A cgroup's whole life. Returns the kernel's account of its CPU time."""
    rig.workload("gate", f"spin={ms}", cgroup=cgroup.make_with_parents()).finish()
    used_ns = cgroup.stat("cpu.stat")["usage_usec"] * 1000
    cgroup.remove()
    return used_ns


def uncounted(daemon):
    """The one record of uncounted time, which the log must have too."""
    (record,) = until(lambda: daemon.jobs.history(job="/uncounted"), "a record of the time")
    assert daemon.logged_stream(record["watch"]).summary == record
    assert (record["complete"], record["owner"]) == (False, None)
    return record


@pytest.mark.engines("bpf")
def test_a_reload_that_changes_the_events_loses_no_job(rig, config, hit):
    daemon = rig.daemon(config)
    jobs, said = daemon.jobs, len(daemon.process.err)
    daemon.config.write_text(config.replace(hit, f"{hit},cs"))
    daemon.process.signal(signal.SIGHUP)
    numbers = []

    def run_one_more():
        numbers.append(len(numbers) + 1)
        jobs.brief((rig.subtree / f"job_{numbers[-1]}", numbers[-1]))
        return daemon.status()["bpf"]["meters"] == 2 and "reloaded" in daemon.process.err[said:]

    until(run_one_more, "the new meter")
    run_one_more()
    summaries = [jobs.show(job) for job in jobs.running()]
    assert {s["job"]: outcome(s, hit) for s in summaries} == {str(n): (n, None) for n in numbers}
    assert list(jobs.show(str(numbers[-1]))["totals"]) == [hit, "cs"]


@pytest.mark.engines("bpf")
def test_a_restart_that_changes_the_events_loses_no_job(rig, config, hit):
    daemon = rig.daemon(config, store=True)
    jobs = daemon.jobs
    with daemon.down():
        daemon.config.write_text(config.replace(hit, f"cs,{hit}"))
        jobs.brief((rig.subtree / "job_gone", 40))
        jobs.work(rig.cgroup("job_stays"), 2)
    jobs.brief((rig.subtree / "job_new", 7))
    summaries = [jobs.stop(job) for job in ("gone", "stays", "new")]
    assert [outcome(s, hit) for s in summaries] == [(40, None), (2, None), (7, None)]
    assert [list(s["totals"]) for s in summaries] == [[hit], [hit], ["cs", hit]]
    assert daemon.status()["bpf"]["meters"] == 1


def wait_for_socket(daemon):
    def connects():
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(daemon.socket)) == 0

    until(connects, "the socket")


@pytest.mark.engines("bpf")
def test_the_first_answer_comes_when_jobs_are_counted(rig, config, hit):
    daemon = rig.daemon(config, start=False)
    daemon.launch()
    wait_for_socket(daemon)
    assert daemon.status()["bpf"]["meters"] == 1
    daemon.jobs.brief((rig.subtree / "job_7", 42))
    assert outcome(daemon.jobs.stop("7"), hit) == (42, None)


@pytest.mark.engines("bpf")
def test_a_job_from_before_the_first_meter_is_on_the_record(rig, config, hit):
    daemon = rig.daemon(config, start=False)
    # It reads its state after its self-check, and before it loads a meter.
    daemon.state_dir.mkdir(mode=0o700)
    os.mkfifo(daemon.state_file)
    daemon.launch()
    with daemon.state_file.open("w"):
        used_ns = burn(rig, rig.subtree / "job_7", 30)
    assert outcome(daemon.jobs.stop("7"), hit) == (None, ["not-attached"])
    assert uncounted(daemon)["max_missed_cpu_ns"] == pytest.approx(used_ns, abs=5 * MS)


OUTAGES = {
    "frozen": (lambda daemon: daemon.frozen(), "not-attached"),
    "term": (lambda daemon: daemon.down(signal.SIGTERM), "restart"),
    "kill": (lambda daemon: daemon.down(signal.SIGKILL), "restart"),
}


@pytest.mark.parametrize("outage", OUTAGES)
def test_jobs_that_fall_in_an_outage_are_on_the_record(rig, config, hit, outage):
    burn(rig, rig.subtree / "job_earlier", 40)
    daemon = rig.daemon(config, store=True)
    jobs, top, (away, reason) = daemon.jobs, rig.subtree, OUTAGES[outage]
    steady = jobs.make(top / "job_steady")
    daemon.wait_until_saved()
    with away(daemon):
        rig.workload("gate", "spin=40", "hits=5", cgroup=steady).finish()
        used_ns = burn(rig, top / "job_1", 30) + burn(rig, top / "job_2", 20)
    record = uncounted(daemon)
    assert record["max_missed_cpu_ns"] == pytest.approx(used_ns, abs=5 * MS)
    assert record["cgroups"] == [f"{top.name}/job_1", f"{top.name}/job_2"]
    assert "no job was charged for: at most" in daemon.ctl("job", "show", "/uncounted").out
    assert outcome(jobs.stop("steady"), hit) == (5, None)
    # A prolog that had to wait gives one its owner.
    jobs.start("1", uid=ALICE.uid)
    for job, owner in (("1", ALICE.uid), ("2", None)):
        summary = jobs.stop(job)
        assert (summary["totals"], summary["owner"]) == ({hit: None}, owner)
        assert reason in summary["incomplete"]
        assert (summary["cgroups"], summary["usage"]["cpu_ns"]) == ([f"{top.name}/job_{job}"], None)


def test_a_job_in_a_directory_that_was_not_yet_searched_is_on_the_record(rig, config):
    daemon = rig.daemon(config.replace("/job_%j", "/*.scope/job_%j"))
    with daemon.frozen():
        used_ns = burn(rig, rig.subtree / "new.scope/job_1", 30)
    assert uncounted(daemon)["max_missed_cpu_ns"] == pytest.approx(used_ns, abs=5 * MS)


@pytest.mark.engines
def test_the_time_of_a_full_stop_is_on_the_record_without_names(rig, config):
    daemon = rig.daemon(config)
    counted = daemon.jobs.make(rig.subtree / "job_counted")
    rig.workload("gate", "spin=40", cgroup=counted).finish()
    daemon.jobs.remove(counted)
    daemon.restart()
    with daemon.down():
        used_ns = burn(rig, rig.subtree / "job_1", 30)
    record = uncounted(daemon)
    assert record["max_missed_cpu_ns"] == pytest.approx(used_ns, abs=5 * MS)
    assert record["cgroups"] == []


def test_the_time_of_a_job_that_a_crash_took_is_on_the_record(rig, config):
    mishaps = Mishaps(rig, config, store=True)
    mishaps.refuse_spills()
    daemon = mishaps.daemon
    daemon.wait_until_saved()
    with mishaps.hung(daemon.state_dir.parent):
        with daemon.frozen():
            used_ns = burn(rig, rig.subtree / "job_1", 30)
        until(daemon.jobs.running, "hpcd to hear of it")
        daemon.stop(signal.SIGKILL)
    daemon.start()
    assert uncounted(daemon)["max_missed_cpu_ns"] == pytest.approx(used_ns, abs=5 * MS)


def test_counted_jobs_that_end_during_a_crash_raise_no_doubt(rig, config):
    daemon = rig.daemon(config, store=True)
    jobs = daemon.jobs
    stopped, running = (jobs.make(rig.subtree / f"job_{name}") for name in ("stopped", "running"))
    rig.workload("gate", "spin=40", cgroup=stopped).finish()
    jobs.stop("stopped")
    daemon.wait_until_saved()
    with daemon.down(signal.SIGKILL):
        rig.workload("gate", "spin=40", cgroup=running).finish()
        for cgroup in (stopped, running):
            cgroup.remove()
    # A stop writes any record that is due.
    daemon.restart()
    assert (list(jobs.running()), jobs.history(job="/uncounted")) == (["running"], [])


def test_a_counted_job_is_not_in_the_uncounted_time(rig, config):
    daemon = rig.daemon(config)
    counted = daemon.jobs.make(rig.subtree / "job_counted")
    rig.workload("gate", "spin=40", cgroup=counted).finish()
    assert daemon.jobs.show("counted")["usage"]["exact"]
    with daemon.frozen():
        counted.remove()
        used_ns = burn(rig, rig.subtree / "job_1", 20)
    assert uncounted(daemon)["max_missed_cpu_ns"] == pytest.approx(used_ns, abs=5 * MS)


@pytest.mark.engines("bpf")
@pytest.mark.parametrize("outage", ["frozen", "down"])
def test_a_job_that_the_ring_had_no_room_for_is_on_the_record(rig, config, hit, outage):
    daemon = rig.daemon(config, store=True)
    deep = (rig.subtree / "/".join(["x" * 240] * 4)).make_with_parents()
    with getattr(daemon, outage)():
        for parent in [deep] * 600 + [rig.subtree] * 20:
            (parent.path / "x").mkdir()
            (parent.path / "x").rmdir()
        used_ns = burn(rig, rig.subtree / "job_7", 30)
    assert outcome(daemon.jobs.stop("7"), hit) == (None, ["not-attached", "map-full"])
    # The meter's clock runs on while a hypervisor has the CPU, and the cgroup's may not.
    assert used_ns - 5 * MS < uncounted(daemon)["max_missed_cpu_ns"] < 10 * used_ns


@pytest.mark.engines("bpf")
@pytest.mark.parametrize("crowd", ["owned", "steps"])
def test_one_users_cgroups_leave_cells_for_everybody_elses_jobs(rig, config, hit, crowd):
    """Hers are her own, or root's below her job, as Slurm makes them."""
    cells = 1000 + 2 * sum(1 for _ in os.walk(host.cgroup_mount())) * len(host.online_cpus())
    daemon = rig.daemon(config + f"bpf_cells = {cells}\n")
    jobs, alices = daemon.jobs, rig.cgroup("job_alice", ALICE if crowd == "owned" else None)
    jobs.wait_for_counters(1)
    chains = [alices / "/".join(["steps", str(n), *"x" * 26]) for n in range(cells // 27 + 1)]
    lives = [(chain.make_with_parents() / "step", 1) for chain in chains]
    jobs.brief(*lives)
    assert daemon.status()["bpf"]["lost_ns"] > 0
    for name, owner in (("root", None), ("bob", BOB)):
        jobs.work(rig.cgroup(f"job_{name}", owner).child("step", owner), 42)
        summary = jobs.stop(name)
        assert outcome(summary, hit) == (42, None)
        assert [step["totals"] for step in summary["steps"]] == [{hit: 42}]
    assert outcome(jobs.stop("alice"), hit) == (len(chains), None)


@pytest.mark.engines("bpf")
@pytest.mark.needs("release")
def test_new_jobs_leave_the_releases_meter_which_has_no_shares(rig, config, hit, released):  # noqa: F811
    daemon = rig.daemon(config, store=True, start=False)
    jobs, at = daemon.jobs, daemon.argv.index(rig.binaries.hpcd)
    daemon.argv[at] = released / "hpcd"
    daemon.start()
    old = jobs.make(rig.subtree / "job_old")
    with daemon.down():
        daemon.argv[at] = rig.binaries.hpcd
        jobs.brief((rig.subtree / "job_brief", 5))
        jobs.work(old, 40)
    new = jobs.make(rig.subtree / "job_new")
    for cgroup in (old, new):
        jobs.work(cgroup, 2)
    assert daemon.status()["bpf"]["meters"] == 2
    assert [outcome(jobs.stop(job), hit) for job in ("old", "brief")] == [(42, None), (5, None)]
    assert daemon.status()["bpf"]["meters"] == 1
    assert outcome(jobs.stop("new"), hit) == (2, None)
