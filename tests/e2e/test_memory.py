"""Memory, by programs that hold a known amount."""

import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest
from harness import until
from harness.cluster import Reporter, job_stream, names, usage

pytestmark = pytest.mark.needs("cgroup2")

CONFIG = "job_events = task-clock\njob_interval = 20ms\nmeasure_interval = 20ms\nlog_delay = 0\n"
MIB, GIB, MINUTE = 2**20, 2**30, 60 * 10**9
NEEDED = "memory.needed_bytes"
COUNT_A_KILL = (
    "until grep -q memory.oom_kills.: log; do sleep 0.01; done; echo oom_kill 1 1<>vmstat"
)
OWN_VMSTAT = ("unshare", "--mount", "sh", "-c", 'mount --bind "$0" /proc/vmstat && exec "$@"')
MAP_AND_DROP = """
import mmap, sys
with open(sys.argv[1]) as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as memory:
    memory[::mmap.PAGESIZE]
"""


@pytest.fixture
def daemon(rig):
    return rig.daemon(CONFIG, store=True)


def test_the_memory_and_gpus_that_were_given_survive_a_restart(daemon, cgroup):
    daemon.ctl("job", "start", "j", "--cgroup", cgroup.name, "--memory=1.5G", "--gpus=0,GPU-5f2c")
    daemon.restart(signal.SIGKILL)
    summary = daemon.jobs.stop("j")
    given = {"memory_bytes": 3 << 29, "gpus": "0,GPU-5f2c"}
    assert daemon.log(summary["watch"])[0]["allocated"] == summary["allocated"] == given


def test_the_memory_and_gpus_that_were_given_are_checked(daemon):
    for option, value, said in [
        ("--memory", "1025T", "memory on this node"),
        ("--memory", "4000", "as in 500M"),
        *(("--gpus", gpus, "indices or UUIDs") for gpus in ("0,", ",0", "0,,1", "0 1", "1" * 1025)),
    ]:
        assert said in daemon.ctl("job", "start", "j", option, value, status=2).err
    daemon.ctl("job", "start", "j", "--gpus", "")
    assert daemon.jobs.stop("j")["allocated"] == {"gpus": ""}


@pytest.fixture
def report(rig):
    return Reporter(rig)


def about(mib):
    return pytest.approx(mib * MIB, rel=0.05)


def wait_for_need(daemon, mib, job="7"):
    """A job's stop does not wait long for a look, so a test must."""

    def need():
        return daemon.jobs.show(job).get("measured", {}).get(NEEDED) or 0

    until(lambda: need() >= 0.95 * mib * MIB, f"a need of {mib} MiB")


@pytest.mark.engines
@pytest.mark.parametrize(
    "steps", [["hold=100"], ["hold=100", "workers=4"], ["hold=40", "shared=60", "workers=4"]]
)
def test_what_a_job_holds_counts_once(rig, daemon, cgroup, steps):
    daemon.jobs.start("7", cgroup)
    workload = rig.workload("gate", *steps, "gate", cgroup=cgroup)
    workload.advance()
    wait_for_need(daemon, 100)
    daemon.restart(signal.SIGKILL)
    looked = daemon.jobs.show("7")["watch"]
    before = len(daemon.log(looked))
    until(
        lambda: sum(NEEDED in r.get("measured", {}) for r in daemon.log(looked)[before:]) > 2,
        "more looks",
    )
    workload.finish()
    measured = daemon.jobs.stop("7")["measured"]
    assert (measured[NEEDED], measured["memory.swap_bytes"]) == (about(100), 0)


@pytest.mark.engines
def test_a_peak_between_two_looks_is_not_missed(rig, daemon, cgroup):
    daemon.jobs.start("7", cgroup)
    workload = rig.workload("gate", "hold=40", "faults=15360", "gate", cgroup=cgroup)
    with daemon.frozen():
        workload.advance()
    wait_for_need(daemon, 100)
    summary = daemon.jobs.stop("7")
    assert (summary["measured"][NEEDED], NEEDED in summary["measured_estimates"]) == (
        about(100),
        True,
    )


@pytest.mark.needs("bpf")
def test_programs_that_end_between_looks_add_up_only_if_they_ran_together(rig, cgroup):
    daemon = rig.daemon(CONFIG, engine="bpf")
    one = f"{rig.binaries.workload} hold=60"
    # The first waits for the second to end, and the second for the first to be ready.
    both = f"mkfifo f; {one} gate <f | (exec 3>f; read x; {one})"
    for script, mib in [(f"{one}; {one}; {one}", 60), (both, 120)]:
        child = cgroup.child(str(mib))
        daemon.jobs.start(str(mib), child)
        shell = rig.workload("gate", "exec", "sh", "-c", script, cgroup=child)
        with daemon.frozen():
            shell.finish()
        wait_for_need(daemon, mib, str(mib))
        summary = daemon.jobs.stop(str(mib))
        assert summary["measured"][NEEDED] == about(mib)
        assert NEEDED not in summary.get("measured_at_least", [])


@pytest.mark.needs("bpf")
def test_more_programs_than_are_kept_between_looks_leave_a_lower_bound(rig, cgroup):
    daemon = rig.daemon(CONFIG, engine="bpf")
    daemon.jobs.start("7", cgroup)
    crowd = [rig.workload("gate", "hold=8", "gate", cgroup=cgroup) for _ in range(12)]
    with daemon.frozen():
        for workload in crowd:
            workload.advance()
        for workload in crowd:
            workload.finish()
    wait_for_need(daemon, 8)
    assert NEEDED in daemon.jobs.stop("7")["measured_at_least"]


@pytest.mark.needs("bpf")
def test_programs_that_find_no_place_among_larger_ones_leave_a_lower_bound(rig, cgroup):
    daemon = rig.daemon(CONFIG, engine="bpf")
    watch = daemon.jobs.start("7", cgroup)["watch"]

    def rounds():
        return sum("io.read_calls" in record.get("measured", {}) for record in daemon.log(watch))

    for _ in range(8):
        rig.workload("gate", "hold=16", cgroup=cgroup).finish()
        seen = rounds()
        until(lambda seen=seen: rounds() > seen + 2, "a look at that exit")
    crowd = [rig.workload("gate", "hold=8", "gate", cgroup=cgroup) for _ in range(4)]
    with daemon.frozen():
        for workload in crowd:
            workload.advance()
        for workload in crowd:
            workload.finish()
    until(lambda: NEEDED in daemon.jobs.show("7").get("measured_at_least", []), "a lower bound")


def huge_bytes():
    """What the node has handed out in huge pages. hpcd cannot tell whose they are."""
    counts = re.findall(r"thp_(?:fault|collapse)_alloc (\d+)", Path("/proc/vmstat").read_text())
    return sum(map(int, counts)) * os.sysconf("SC_PAGE_SIZE") ** 2 // 8


@pytest.fixture(params=["private", "service"])
def run(request, rig, report):
    """The report's `memory` of a command, by a daemon without BPF and by one that may have it."""
    private = request.param == "private"
    ctl = rig.private_ctl if private else rig.daemon(engine="auto").ctl

    def measure(*command):
        path = rig.new_path("run")
        ctl("run", "-e", "task-clock", "-f", "json", "-o", path, "--", *command)
        return report.json(path)["memory"]

    return measure


def test_a_commands_need_is_what_gnu_time_would_say(rig, run):
    for steps in (["hold=100"], ["faults=25600"], ["descend", "faults=25600"]):
        before = huge_bytes()
        memory = run(rig.binaries.workload, *steps)
        assert memory["needed_bytes"] == about(100)
        assert not memory["needed_at_least"] or ("descend" in steps and huge_bytes() > before)
        assert (memory["peak_bytes"], "cgroup" in memory["unknown"]["peak_bytes"]) == (None, True)


def test_a_command_whose_brief_processes_ran_together_has_a_lower_bound(rig, run):
    one = f"{rig.binaries.workload} hold=50"
    memory = run("sh", "-c", f"rm -f f; mkfifo f; {one} gate <f | (exec 3>f; read x; {one})")
    assert memory["needed_bytes"] == about(100) or memory["needed_at_least"]


def test_files_that_are_read_written_or_mapped_are_not_needed(rig, run):
    for command in (
        ["dd", "if=/dev/zero", "of=big", "bs=1M", "count=150"],
        ["md5sum", "big"],
        [sys.executable, "-c", MAP_AND_DROP, "big"],
    ):
        before = huge_bytes()
        assert run(*command)["needed_bytes"] < 75 * MIB + huge_bytes() - before, command


@pytest.mark.needs("namespaces", "no-system-daemon")
@pytest.mark.parametrize(
    ("script", "status", "kills"),
    [
        ("kill -9 $$", 137, 0),
        (f"{COUNT_A_KILL}; kill -9 $$", 137, 1),
        (f"{COUNT_A_KILL}; sleep 0.3; kill -9 $$", 137, 1),
        (COUNT_A_KILL, 0, None),
    ],
)
def test_without_bpf_a_command_was_killed_for_memory_only_if_the_node_counted_a_kill(
    rig, report, script, status, kills
):
    (rig.folder / "vmstat").write_text("oom_kill 0\n")
    ctl = (rig.binaries.hpcctl, "run", "-e", "task-clock", "-I", "20ms", "-f", "json", "-o", "log")
    command = (*OWN_VMSTAT, "vmstat", *ctl, "--", "sh", "-c", script)
    rig.run(*command, env={"HPCD_SOCKET": ""}, status=status)
    found = report.json("log")
    assert (found["memory"]["oom_kills"], "out-of-memory" in names(found)) == (kills, kills == 1)
    assert kills is not None or "killed some process" in said(found, "out-of-memory")


@pytest.mark.needs("namespaces")
def test_a_command_that_waited_for_the_daemon_is_not_given_an_old_kill(rig, report):
    (vmstat := rig.folder / "vmstat").write_text("oom_kill 1\n")
    daemon = rig.daemon(wrapper=(*OWN_VMSTAT, vmstat))
    ctl = (rig.binaries.hpcctl, "--socket", daemon.socket, "run", "--timeout", "1m", "-e", "cs")
    with daemon.frozen():
        client = rig.spawn(*ctl, "-f", "json", "-o", "log", "--", "sh", "-c", "kill -9 $$")
        until(Path(f"/proc/{client.pid}/task/{client.pid}/children").read_text, "the fork")
        time.sleep(1.1)
    client.wait()
    assert report.json("log")["memory"]["oom_kills"] == 0


@pytest.mark.engines
def test_a_tiny_process_has_a_need(rig, daemon, cgroup):
    daemon.jobs.start("7", cgroup)
    rig.workload("gate", cgroup=cgroup)
    wait_for_need(daemon, 1 / 256)
    cgroup.remove()
    until(lambda: NEEDED in daemon.jobs.show("7").get("measured_estimates", []), "the last look")


def test_a_running_job_that_leaks_is_told_how_long_it_has(rig, daemon, cgroup, report):
    (rig.folder / "site").write_text("min_elapsed = 1ms\nmemory_growth_time = 1s\n")
    daemon.jobs.start("7", cgroup, allocated_memory_bytes=GIB)
    rig.workload("gate", "leak=600", "gate", cgroup=cgroup).release()

    def finding():
        found = report.json("--thresholds", "site", "--socket", daemon.socket, "--job", "7")
        assert "memory-unused" not in names(found)
        return next((f for f in found["findings"] if f["finding"] == "memory-growth"), None)

    evidence = until(finding, "the leak to be found")["evidence"]
    assert re.search(r"will reach its limit of 1.00 GiB in another \d", evidence), evidence


def measured_job(host="n1", *, low=(), growth=None, limit_from="cgroup", more=None, **figures):
    """A minute's job that needed 1 GiB of 8, unless the figures say otherwise."""
    usual = {"needed_bytes": GIB, "limit_bytes": 8 * GIB, "swap_bytes": 0}
    usual |= {"oom_kills": 0, "limit_ooms": 0, "refaults": 0}
    measured = {f"memory.{name}": value for name, value in (usual | figures).items()}
    described = [
        {"name": name, "kind": "level", "unit": "bytes", "by_node": True}
        if name.endswith("_bytes")
        else {"name": name, "kind": "sum", "unit": "count"}
        for name in measured
    ]
    span, start, end = growth or (0, GIB, GIB)
    facts = {"node_bytes": 64 * GIB, "limit_from": limit_from}
    facts["growth"] = {"span_ns": span, "from_bytes": start, "to_bytes": end}
    summary = {"measurements": described, "measured": measured, "measured_ns": MINUTE}
    summary |= {"memory": facts, "measured_at_least": [f"memory.{name}" for name in low]}
    return job_stream(host, **summary, **(more or {}))


def said(found, name):
    (check,) = (c for c in found["findings"] + found["unchecked"] if c["finding"] == name)
    return check.get("why") or f"{check['evidence']} {check['next']}"


AT_LIMIT = {"usage": usage(4 * MINUTE) | {"memory_peak_bytes": 8 * GIB}}


@pytest.mark.parametrize(
    ("figures", "cause", "words"),
    [
        ({"limit_ooms": 1, "more": AT_LIMIT}, "limit", r"its limit of 8.00 GiB.*--mem=16G"),
        ({"limit_ooms": 1}, "limit", r"below the job's 8.00 GiB.*srun --mem=8192M"),
        ({}, "node", "The node ran out"),
        ({"limit_ooms": None}, None, "do not say whether"),
    ],
)
def test_a_kill_comes_first_and_says_what_ran_out(report, figures, cause, words):
    idle = {"busy": lambda _tick, _cpu: 0.1}
    killed = measured_job("n2", oom_kills=2, **figures | {"more": figures.get("more", {}) | idle})
    found = report.json(measured_job(more=idle), killed)
    assert (names(found), "idle-cpus" in names(found, "unchecked")) == (["out-of-memory"], True)
    assert re.search(f"On n2: The kernel killed 2 .*{words}", said(found, "out-of-memory"))
    assert (found["memory"]["oom_kills"], found["memory"]["oom_cause"]) == (2, cause)


def test_a_kill_is_found_however_brief_the_job(rig, report):
    (rig.folder / "site").write_text("min_elapsed = 1h\n")
    found = report.json("--thresholds", "site", measured_job(oom_kills=1))
    assert names(found) == ["out-of-memory"]


def test_the_node_that_needed_most_says_what_to_ask_for(report):
    found = report.json(measured_job(), measured_job("n2", needed_bytes=2 * GIB, swap_bytes=GIB))
    assert names(found) == ["memory-unused"]
    assert re.search(r"2.00 GiB .* 25.* of the 8.00 GiB.*=3700M", said(found, "memory-unused"))
    wanted = {"needed_bytes": 2 * GIB, "needed_node": "n2", "limit_bytes": 8 * GIB, "oom_kills": 0}
    assert wanted.items() <= found["memory"].items()
    enough = report.json(measured_job(), measured_job("n2", needed_bytes=4 * GIB))
    assert (names(enough), "memory-unused" in names(enough, "passed")) == ([], True)


@pytest.mark.parametrize(
    ("figures", "why"),
    [
        ({"low": ["needed_bytes"]}, "lower bound"),
        ({"refaults": 30000}, "evicted pages"),
        ({"limit_ooms": 1}, "ran out"),
        ({"more": {"running": True}}, "still running"),
        ({"low": ["needed_bytes"], "peak_bytes": 8 * GIB}, "lower bound"),
        ({"low": ["needed_bytes", "peak_bytes"], "peak_bytes": 2 * GIB}, "lower bound"),
        ({"more": {"allocated": {"nodes": 2}}}, "some nodes"),
        ({"limit_from": "above"}, None),
        ({"more": {"usage": usage(4 * MINUTE, major_faults=30000)}}, None),
    ],
)
def test_less_memory_is_advised_only_on_sound_numbers(report, figures, why):
    found = report.json(measured_job(**figures))
    assert "memory-unused" not in names(found) + names(found, "passed")
    assert not why or why in said(found, "memory-unused")


def test_where_the_need_is_a_lower_bound_the_peak_with_cache_says_what_to_ask_for(report):
    found = report.json(measured_job(low=["needed_bytes"], peak_bytes=2 * GIB))
    assert re.search("at least 1.00 GiB.*over 2.00 GiB.*=2500M", said(found, "memory-unused"))


def test_an_allocation_that_comes_late_is_the_limit(daemon, cgroup, report):
    daemon.jobs.start("7", cgroup)
    asked = ("--socket", daemon.socket, "--job", "7")
    until(lambda: "memory" in daemon.jobs.show("7"), "a look")
    daemon.ctl("job", "start", "7", "--cgroup", cgroup.name, "--memory", "64M")
    until(lambda: daemon.jobs.show("7")["memory"]["limit_from"] == "allocation", "another look")
    daemon.jobs.stop("7")
    memory = report.json(*asked)["memory"]
    assert (memory["limit_bytes"], memory["limit_from"]) == (64 * MIB, "allocation")


def test_growth_gives_the_time_left_and_no_advice_to_ask_for_less(report):
    found = report.json(measured_job(needed_bytes=2 * GIB, growth=(MINUTE, GIB, 2 * GIB)))
    assert names(found) == ["memory-growth"]
    words = (
        "1.00 GiB a minute. At that rate it would have reached its limit of 8.00 GiB in another 6m"
    )
    assert words in said(found, "memory-growth")
    unlimited = report.json(measured_job(limit_bytes=None, growth=(MINUTE, GIB, 2 * GIB)))
    assert "the node's memory of 64.0 GiB in another 1h 02m" in said(unlimited, "memory-growth")
    for slight in ((MINUTE, GIB, GIB + 100 * MIB), (MINUTE // 10, GIB, 2 * GIB)):
        assert "memory-growth" in names(report.json(measured_job(growth=slight)), "passed")
