"""hpcctl report on real workloads. The machine may be busy with other work, as a node may."""

import json
import re
import sys

import pytest
from harness import ALICE, AMD, BOB, MS, SECOND, Machine, host, until
from harness.cluster import Reporter, names

pytestmark = pytest.mark.needs("cgroup2")

LENGTH_NS = 800 * MS
SPIN = "spin=60000"

# Drops a file from the page cache, and touches it page by page.
PAGER = """
import mmap, os, sys
fd = os.open(sys.argv[1], os.O_RDWR | os.O_TMPFILE)
os.write(fd, b"x" * (1 << 22))
os.fsync(fd)
os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
memory = mmap.mmap(fd, 0)
memory.madvise(mmap.MADV_RANDOM)
memory[::mmap.PAGESIZE]
"""


@pytest.fixture
def report(rig):
    return Reporter(rig)


@pytest.fixture
def site(rig):
    """The defaults, for a job as short as a test's, on CPUs that it may have to share."""
    path = rig.folder / "site.conf"
    # In so short a time, one slow page fault would be a wait for I/O.
    off = ("low_ipc", "contention", "stalled", "serial_phase", "openmp_wait", "io_wait", "small_io")
    off += ("many_files",)
    # A job that a busy machine draws out would be listed as having too few looks for this.
    off += ("memory_growth",)
    path.write_text("min_elapsed = 1ms\n" + "".join(f"{key} = off\n" for key in off))
    return path


def n_queued(summary):
    return (summary.get("measured", {}).get("time.queued_ns") or 0) / summary["elapsed_ns"]


def run_job(rig, daemon, cgroup, tasks, cpus=None):
    """Until the work has lasted four times as long as it took to start."""
    workloads = [rig.workload("gate", *steps) for steps in tasks]
    cpus = cpus or len(host.online_cpus())
    daemon.jobs.start("7", cgroup, interval_ns=100 * MS, allocated_cpus=cpus)
    for workload in workloads:
        cgroup.add(workload.pid)
    for workload in workloads:
        workload.release()
    enough = max(LENGTH_NS, 5 * daemon.jobs.show("7")["elapsed_ns"])
    until(lambda: daemon.jobs.show("7")["elapsed_ns"] > enough, "the job to have run")
    if len(tasks) > 2 * cpus:
        # A queue counts from the look that finds its threads, which may be late.
        until(lambda: n_queued(daemon.jobs.show("7")) > len(tasks) / 2, "the queue to be seen")
    # The stop comes first, since any delay after the work's end would be the job's idle time.
    summary = daemon.jobs.stop("7")
    for workload in workloads:
        workload.kill()
    return summary


@pytest.mark.needs("two-cpus", "pressure")
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("balanced", []),
        ("imbalanced", ["one-busy-cpu"]),
        ("idle", ["idle-cpus"]),
        ("oversubscribed", ["oversubscription"]),
    ],
)
def test_a_workload_gets_its_finding_and_no_other(
    rig, daemon, cgroup, report, site, kind, expected
):
    each = [(f"pin={cpu}", SPIN) for cpu in host.online_cpus()]
    tasks = {
        "balanced": each,
        "imbalanced": [each[1], (each[0][0], "nap=60000")],
        "idle": [("nap=60000",)] * 2,
        "oversubscribed": each * 8,
    }
    summary = run_job(rig, daemon, cgroup, tasks[kind])
    found = report.json("--thresholds", site, daemon.log_dir)
    one_core = summary["cores"] == 1 and kind == "imbalanced"
    assert names(found) == ([] if one_core else expected), found
    assert [c for c in found["unchecked"] if "other work had its CPUs" not in c["why"]] == []
    assert found["totals"] == summary["totals"]
    assert found["cpu"]["given"] == len(each)
    asked = report.json("--thresholds", site, "--socket", daemon.socket, "--job", "7")
    assert (asked["findings"], asked["cpu"]) == (found["findings"], found["cpu"])


@pytest.mark.needs("pressure")
def test_a_job_that_others_crowd_out_is_not_blamed(rig, daemon, cgroup, report, site):
    site.write_text(site.read_text().replace("contention = off", ""))
    task = (f"pin={host.online_cpus()[0]}", SPIN)
    for _ in range(3):
        rig.workload("gate", *task).release()
    run_job(rig, daemon, cgroup, [task], cpus=1)
    found = report.json("--thresholds", site, daemon.log_dir)
    assert (names(found), names(found, "unchecked")) == (["contention"], ["idle-cpus"]), found


@pytest.mark.engines
@pytest.mark.needs("pressure")
@pytest.mark.parametrize("held", ["suspended_ns", "waiting_ns"])
def test_a_busy_job_is_not_blamed_for_the_time_that_it_was_held(rig, daemon, report, site, held):
    cgroup = rig.subtree / "job"
    daemon.jobs.start("7", cgroup, interval_ns=50 * MS, allocated_cpus=1, allocated_nodes=1)

    def wait_for(key, ns):
        until(lambda: daemon.jobs.show("7").get(key, 0) >= ns, f"{ns} ns of {key}")

    workload = rig.workload("gate", "spin=150")
    if held == "waiting_ns":
        wait_for("elapsed_ns", LENGTH_NS)
    cgroup.make().add(workload.pid)
    until(lambda: daemon.jobs.running()["7"]["state"] == "counting", "the cgroup")
    if held == "suspended_ns":
        (cgroup.path / "cgroup.freeze").write_text("1")
        wait_for(held, LENGTH_NS)
        (cgroup.path / "cgroup.freeze").write_text("0")
    workload.finish()
    cgroup.remove()
    summary = daemon.jobs.stop("7")
    found = report.json("--thresholds", site, daemon.log_dir)
    cpu, active_ns = found["cpu"], summary["elapsed_ns"] - summary["waiting_ns"]
    active_ns -= summary["suspended_ns"]
    assert (cpu["given"], cpu[held]) == (1, summary[held]) and cpu[held] >= LENGTH_NS
    assert cpu["use"] == pytest.approx(summary["totals"]["task-clock"] / active_ns)
    assert cpu["time_ns"] == summary["totals"]["task-clock"] + summary["missed_cpu_ns"]
    assert "hardly computed" not in json.dumps(found) or active_ns > 2 * cpu["time_ns"]
    shown = re.search(r"CPU time ([\d.]+ m?s)", daemon.ctl("job", "show", "7").out)[1]
    assert re.search(f"CPU time +{shown}", report(daemon.log_dir).out)


@pytest.mark.needs("models")
def test_a_summary_counts_the_cores_of_its_cpus(rig):
    machine = Machine(rig, AMD, start=False)
    for cpu in AMD.cpus:
        threads = machine.folder / f"cpu/cpu{cpu}/topology/thread_siblings_list"
        threads.write_text(f"{cpu % 8},{cpu % 8 + 8}\n")
    machine.daemon.start()
    for job, cpus, cores in (("a", [1, 9], 1), ("b", [2, 11], 2), ("c", [4, 5, 12, 13, 14], 3)):
        machine.job(job, cpus, events="task-clock")
        assert machine.daemon.jobs.stop(job)["cores"] == cores


def test_cpu_time_from_before_the_job_is_no_part_of_its_use(rig, daemon, cgroup):
    rig.workload("gate", "spin=200", cgroup=cgroup).finish()
    daemon.jobs.start("7", cgroup)
    for argv in (["job", "show", "7"], ["top", "-n1", "-I100ms", "--job", "7"]):
        assert re.search(r"CPU time .*, at least 0% of CPU", daemon.ctl(*argv).out)


def test_real_major_faults_are_paging_and_minor_ones_are_not(rig, daemon, report, site):
    # Far below the default, which a busy disk might not reach.
    site.write_text(site.read_text() + "paging_faults = 30\n")
    # Both commands mostly wait, which is a finding only while the machine is idle too.
    site.write_text(site.read_text() + "idle_cpus = off\noversubscription = off\n")
    run = ("run", "-e", "task-clock,page-faults,major-faults", "-fjson", "-o", "log", "--")
    daemon.ctl(*run, sys.executable, "-Sc", PAGER, "/var/tmp")
    found = report.json("--thresholds", site, "log")
    assert found["memory"]["major_faults"] >= 64
    assert names(found) == ["paging"]
    daemon.ctl(*run, rig.binaries.workload, "faults=20000", "nap=200")
    found = report.json("--thresholds", site, "log")
    assert found["totals"]["page-faults"] >= 20000
    assert (names(found), names(found, "passed")) == ([], ["out-of-memory", "paging"])


def test_a_saved_run_is_judged_by_the_cpus_that_it_is_told(rig, daemon, report, site):
    daemon.ctl("run", "-fjson", "-o", "log", "--", rig.binaries.workload, "nap=200")
    assert names(report.json("--thresholds", site, "--given", 4, "log")) == ["idle-cpus"]
    assert report("log").out.startswith("Command workload (pid ")


@pytest.mark.engines
@pytest.mark.needs("root")
def test_an_owner_asks_through_the_socket(rig, daemon, cgroup, report, hit):
    def ask(*options, **more):
        return report("--socket", daemon.socket, "--job", "7", *options, **{"user": ALICE} | more)

    for run, hits in enumerate((100, 30), 1):
        daemon.jobs.start("7", cgroup, uid=ALICE.uid, events=f"task-clock,{hit}")
        daemon.jobs.work(cgroup, hits)
        for state in ("running", "ended"):
            (found,) = ask("-fjson").records
            assert (found["state"], found["run"], found["totals"][hit]) == (state, run, hits)
            daemon.jobs.stop("7")
    assert ask("-fjson", "--run", 1).records[0]["totals"][hit] == 100
    assert "one node's part" in ask().out
    assert "CPU use" in ask("--html", "-").out
    assert "no job '7' of yours" in ask(user=BOB, status=1).err


@pytest.mark.needs("root")
def test_an_owner_records_their_own_charts(rig, daemon, cgroup, report):
    daemon.jobs.start("7", cgroup, uid=ALICE.uid, interval_ns=60 * SECOND)
    watch = ("watch", "--job", "7", "--per-cpu", "-I10ms", "-n5", "-fjson")
    recorded = daemon.ctl(*watch, user=ALICE).out
    daemon.jobs.work(cgroup, 1000)
    summary = daemon.jobs.stop("7")
    log = (recorded + json.dumps(summary)).encode()
    assert report.json(stdin=log)["totals"] == summary["totals"]
    assert 'aria-label="heat map"' in report("--html", "-", stdin=log).out


def test_three_daemons_logs_give_the_known_total(rig, report, hit):
    daemons = [rig.daemon() for _ in range(3)]
    cgroups = [rig.cgroup(f"node{n}") for n in range(3)]
    for daemon, cgroup in zip(daemons, cgroups, strict=True):
        daemon.jobs.start("7", cgroup, events=hit, interval_ns=10 * MS)
    for n, (daemon, cgroup) in enumerate(zip(daemons, cgroups, strict=True)):
        daemon.jobs.work(cgroup, 10**n)
    daemons[0].jobs.stop("7")
    daemons[1].jobs.stop("7")
    daemons[2].wait_for_logged(daemons[2].jobs.show("7")["watch"], hit, 100)
    daemons[2].stop(9)
    found = report.json(*(daemon.log_dir for daemon in daemons))
    assert (found["totals"], len(found["nodes"]), found["complete"]) == ({hit: 111}, 3, False)
