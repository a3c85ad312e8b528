"""Hardware events on the kernel's Arm PMU driver, where instructions are counted exactly.

Start-up costs the same in every run, so two loops differ by exactly two instructions a turn. Their
lengths have the same number of digits, or parsing them would differ too.
"""

import re
from pathlib import Path

import pytest
from arm_pmu import INSTRUCTIONS
from harness import ALICE, MS, check_stream, host, parse_lines

pytestmark = [pytest.mark.needs("exact-guest"), pytest.mark.usefixtures("fixed_addresses")]

SHORT, LONG = 10_000_000, 30_000_000
DIFFERENCE = 2 * (LONG - SHORT)
# The emulator counts none of these, but each takes one of the six general counters.
BALLAST = [f"r{code:x}:u" for code in range(0x40, 0x4E)]


def run(rig, daemon, turns, *options, user=None):
    command = [rig.binaries.workload, f"loop={turns}"]
    ctl = daemon.ctl("run", "-f", "json", *options, "--", *command, user=user)
    return check_stream(parse_lines(ctl.err))


def attach(rig, daemon, turns, cgroup=None, **params):
    """Count from one gate to the next."""
    workload = rig.workload("gate", "gate", f"loop={turns}", "gate", cgroup=cgroup)
    workload.advance()
    workload.wait_until_asleep()
    target = {"cgroup": cgroup.name} if cgroup else {"pid": workload.pid}
    watch = daemon.watch(**target, **params)
    # The first sample may be too short for each group to have a turn, and then has nulls.
    watch.take(1)
    workload.advance()
    workload.wait_until_asleep()
    return watch.stop()


def assert_exact(short, long, event=INSTRUCTIONS, others=0):
    assert abs(long.totals[event] - short.totals[event] - DIFFERENCE) <= others
    for stream in (short, long):
        assert stream.summary["complete"]
        assert not any("coverage" in record for record in stream.records)


@pytest.mark.parametrize("user", [None, ALICE], ids=["root", "user"])
def test_run(rig, daemon, user):
    options = ["--mode", "user", "-I", "10ms"]
    short, long = (run(rig, daemon, turns, *options, user=user) for turns in (SHORT, LONG))
    assert_exact(short, long, "instructions")


@pytest.mark.engines
def test_cgroup(rig, daemon, cgroup):
    params = {"events": INSTRUCTIONS, "interval_ns": 5 * MS}
    assert_exact(*(attach(rig, daemon, turns, cgroup, **params) for turns in (SHORT, LONG)))


@pytest.mark.engines
def test_job(rig, daemon):
    def job(turns):
        cgroup = rig.cgroup(f"job{turns}")
        workload = rig.workload("gate", f"loop={turns}", cgroup=cgroup)
        workload.wait_until_asleep()
        watch = daemon.jobs.start("7", cgroup, events=INSTRUCTIONS, interval_ns=5 * MS)["watch"]
        workload.finish()
        daemon.jobs.stop("7")
        return daemon.logged_stream(watch)

    assert_exact(job(SHORT), job(LONG))


def test_system(rig, daemon):
    def system(turns):
        options = ["--system", "-I", "0", "-e", INSTRUCTIONS, "-f", "json"]
        ctl = [rig.binaries.hpcctl, "--socket", daemon.socket, "run", *options, "--"]
        # The nap lets this test fall asleep first.
        process = rig.workload(
            "gate", "nap=20", "exec", *ctl, rig.binaries.workload, f"loop={turns}"
        )
        process.finish_quietly()
        return check_stream(parse_lines(process.err))

    # The system includes hpcd and hpcctl, whose own work varies by some hundred instructions.
    assert_exact(system(SHORT), system(LONG), others=3000)


def test_pid_by_cpu(rig, daemon):
    params = {"events": INSTRUCTIONS, "interval_ns": 5 * MS, "per_cpu": True}
    short, long = (attach(rig, daemon, turns, **params) for turns in (SHORT, LONG))
    assert_exact(short, long)
    assert long.by_cpu(INSTRUCTIONS) == {0: long.totals[INSTRUCTIONS]}


def test_perf_stat_agrees(rig, daemon):
    command = [rig.binaries.workload, f"loop={SHORT}"]
    theirs = int(rig.run("perf", "stat", "-x,", "-e", INSTRUCTIONS, *command).err.split(",")[0])
    # perf adds to the environment, which the loader reads.
    ours = run(rig, daemon, SHORT, "-e", INSTRUCTIONS).totals[INSTRUCTIONS]
    assert ours == pytest.approx(theirs, abs=5000)


def test_a_libpfm4_name_a_raw_code_and_sysfs_count_what_the_generic_name_does(rig, daemon):
    (pmu,) = (path.name for path in Path("/sys/bus/event_source/devices").glob("armv8*"))
    names = [INSTRUCTIONS, "INST_RETIRED:u", "r8:u", f"{pmu}/inst_retired/u", f"{pmu}/event=8/u"]
    short, long = (run(rig, daemon, turns, "-e", ",".join(names)) for turns in (SHORT, LONG))
    for name in names:
        assert_exact(short, long, name)
    assert "INST_RETIRED" in daemon.ctl("events", "retired").out


def test_ipc_is_in_records_tables_and_csv(rig, daemon):
    # The emulated CPU takes one cycle for each instruction.
    stream = run(rig, daemon, LONG, "-I", "10ms")
    busy = [sample for sample in stream.samples if sample["counts"]["cycles"] > 1_000_000]
    assert busy
    for record in [*busy, stream.summary]:
        assert record["metrics"]["ipc"] == pytest.approx(1, abs=0.01)

    command = ["-I", "10ms", rig.binaries.workload, f"loop={LONG}"]
    table = daemon.ctl("run", *command).err
    assert re.search(r" instructions +IPC\n", table)
    assert re.search(r" 1\.00\n", table)
    assert "1.00  instructions per cycle" in table
    assert "unavailable" not in table
    titles, *_, summary = (
        line.split(",") for line in daemon.ctl("run", "-f", "csv", *command).err.splitlines()
    )
    assert float(summary[titles.index("ipc")]) == pytest.approx(1, abs=0.01)


def test_an_event_that_the_pmu_lacks_spares_the_others(rig, daemon):
    stream = run(rig, daemon, SHORT, "-e", f"node-prefetch-misses,{INSTRUCTIONS}")
    assert "no such event" in stream.events["node-prefetch-misses"]["unavailable"]
    assert stream.totals[INSTRUCTIONS] >= 2 * SHORT


@pytest.mark.parametrize(
    ("kind", "engine"),
    [("pid", "perf"), ("pid-by-cpu", "perf"), ("cgroup", "perf"), ("cgroup", "bpf")],
)
def test_more_events_than_counters_give_estimates_that_say_so(rig, daemon, kind):
    turns = 400_000_000
    hardware = [INSTRUCTIONS, *BALLAST, "cycles:u"]
    stream = attach(
        rig,
        daemon,
        turns,
        rig.cgroup("job") if kind == "cgroup" else None,
        events=[*hardware, "task-clock"],
        interval_ns=100 * MS,
        per_cpu=kind == "pid-by-cpu",
    )
    coverage = stream.summary["coverage"]
    assert sorted(coverage) == sorted(hardware)
    # A process's six groups run two at a time, but three when the last and smallest is among them.
    # A cgroup's five, of which one also has the cycle counter, run one at a time.
    least, most = (1 / 5, 1 / 5) if kind == "cgroup" else (1 / 3, 1 / 2)
    assert min(coverage.values()) == pytest.approx(least, abs=0.04)
    assert max(coverage.values()) == pytest.approx(most, abs=0.04)
    for event in (INSTRUCTIONS, "cycles:u"):
        assert stream.totals[event] == pytest.approx(2 * turns, rel=0.01)
    assert any(INSTRUCTIONS in sample.get("coverage", {}) for sample in stream.samples)


def test_the_table_marks_estimates(rig, daemon):
    events = ",".join([INSTRUCTIONS, *BALLAST])
    table = daemon.ctl("run", "-e", events, rig.binaries.workload, "loop=100000000").err
    assert re.search(rf"{INSTRUCTIONS} .*~ from \d\d% of the time", table)


def test_a_group_that_never_ran_is_unknown_and_not_zero(rig):
    # Counters on a whole CPU outrank a task's own.
    daemon = rig.daemon("counter_budget = 100%\n")
    daemon.watch(system=True, events=BALLAST[:6], interval_ns=0)
    stream = run(rig, daemon, SHORT, "-e", "r8:u,task-clock")
    assert stream.totals["r8:u"] is None
    assert stream.totals["task-clock"] > 0
    assert stream.summary["incomplete"] == ["not-scheduled"]


def test_a_user_whom_the_kernel_shuts_out_is_told_what_to_do(rig):
    assert host.paranoid() == 3
    ctl = rig.private_ctl("run", "echo", "ran", user=ALICE, status=1)
    assert ctl.out == ""
    assert "kernel.perf_event_paranoid is 3" in ctl.err
    assert "sudo" in ctl.err
