"""Known answers on modelled machines, where each box counts nanoseconds and each core faults."""

import re
import signal
import time
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from harness import ALICE, AMD, HYBRID, INTEL, MS, SECOND, Machine, until

READS = "uncore_imc/cas_count_read/"
ENERGY = "power/energy-pkg/"
IMC_BOXES = INTEL.boxes("uncore_imc")
LONG_ENOUGH_S = 0.2


@dataclass
class Stopwatch:
    """Brackets the time for which counters ran, however busy the host is."""

    least: int = 0
    most: int = 0

    @contextmanager
    def outside(self):
        began = time.monotonic_ns()
        yield
        self.most += time.monotonic_ns() - began

    @contextmanager
    def inside(self):
        began = time.monotonic_ns()
        yield
        time.sleep(LONG_ENOUGH_S)
        self.least += time.monotonic_ns() - began

    def clocks(self, count):
        """The numbers of clocks that could have added up to the count."""
        # The kernel's clock for perf is not slewed as the monotonic one is.
        return [n for n in range(100) if n * self.least * 0.998 <= count <= n * self.most * 1.002]


def measure(daemon, **params):
    stopwatch = Stopwatch()
    # Planning takes time in which nothing counts, and it is done once for a list.
    earlier = daemon.watch(system=True, **params)
    with stopwatch.outside():
        watch = daemon.watch(system=True, interval_ns=50 * MS, **params)
        with stopwatch.inside():
            pass
        stream = watch.stop()
    earlier.stop()
    assert stream.summary["complete"] and "coverage" not in stream.summary
    return stream, stopwatch


@pytest.mark.parametrize(
    ("model", "clocks"),
    [
        (INTEL, {READS: 12, "uncore_imc_1/cas_count_read/": 2, "cha/config=0/": 24, ENERGY: 2}),
        (AMD, {"amd_umc/event=10/": 6, "amd_l3/event=4/": 4, "amd_df/event=7/": 2, "msr/tsc/": 16}),
        (HYBRID, {ENERGY: 1}),
    ],
    ids=["intel", "amd", "hybrid"],
)
def test_a_total_has_each_box_of_each_socket_once(rig, model, clocks):
    stream, stopwatch = measure(Machine(rig, model).daemon, events=list(clocks))
    for event, n in clocks.items():
        assert n in stopwatch.clocks(stream.totals[event]), (event, stream.totals, stopwatch)
    assert all(sample["counts"].keys() == clocks.keys() for sample in stream.samples)


def assert_rows(stream, stopwatch, event, clocks):
    rows = stream.by_row(event)
    assert rows.keys() == clocks.keys()
    for row, n in clocks.items():
        assert n in stopwatch.clocks(rows[row]), (row, rows, stopwatch)


def test_rows_by_socket(rig):
    machine = Machine(rig, INTEL, stuck={"uncore_imc_2": 1, "power": 0})
    stream, stopwatch = measure(machine.daemon, events=[READS, ENERGY, "msr/tsc/"], per_socket=True)
    assert stream.header["per_socket"]
    assert stream.header["rows"] == [{"socket": 0}, {"socket": 1}]
    assert_rows(stream, stopwatch, READS, {(0,): 6, (1,): 5})
    assert_rows(stream, stopwatch, ENERGY, {(0,): 0, (1,): 1})
    assert_rows(stream, stopwatch, "msr/tsc/", {(0,): 4, (1,): 4})


def test_rows_by_cpu_and_box(rig):
    machine = Machine(rig, INTEL, stuck={"uncore_imc_2": 1})
    stream, stopwatch = measure(machine.daemon, events=[READS, "msr/tsc/"], per_cpu=True)
    boxes = [(socket, box) for socket in (0, 1) for box in IMC_BOXES]
    assert stream.header["rows"] == [
        *({"cpu": cpu, "socket": cpu % 2} for cpu in INTEL.cpus),
        *({"socket": socket, "box": box} for socket, box in boxes),
    ]
    assert_rows(stream, stopwatch, READS, dict.fromkeys(boxes, 1) | {(1, "uncore_imc_2"): 0})
    assert_rows(stream, stopwatch, "msr/tsc/", {(cpu,): 1 for cpu in INTEL.cpus})
    ticks = [(sample["time_us"], sample["dt_ns"]) for sample in stream.samples]
    assert {ticks.count(tick) for tick in ticks} == {len(stream.header["rows"])}


def test_amd_rows_with_two_caches_a_socket_and_controllers_of_one_socket(rig):
    machine = Machine(rig, AMD, stuck={"amd_l3": 6})
    l3, umc = "amd_l3/event=4/", "amd_umc/event=10/"
    stream, stopwatch = measure(machine.daemon, events=[l3, umc], per_cpu=True)
    assert_rows(stream, stopwatch, l3, {(0, "amd_l3"): 2, (1, "amd_l3"): 1})
    assert_rows(stream, stopwatch, umc, {(i // 3, f"amd_umc_{i}"): 1 for i in range(6)})


def test_core_events_land_on_the_socket_of_their_cpu(rig):
    machine = Machine(rig, AMD)
    steps = [f"pin={machine.host_cpu(0)}", "gate", "faults=300", f"pin={machine.host_cpu(4)}"]
    workload = rig.workload(*steps, "faults=4000", "gate")
    watch = machine.daemon.watch(pid=workload.pid, events="r00c0,faults", per_socket=True)
    workload.advance()
    stream = watch.stop()
    rows = stream.by_row("r00c0")
    assert rows == stream.by_row("faults")
    assert rows == {(0,): pytest.approx(300, abs=50), (1,): pytest.approx(4000, abs=50)}


@pytest.mark.parametrize("kind", ["pid", "pid-by-cpu", "cgroup"])
def test_a_task_that_moves_between_core_types_is_added_up_and_not_scaled(rig, kind):
    machine = Machine(rig, HYBRID)
    cgroup = rig.cgroup("job") if kind == "cgroup" else None
    steps = [f"pin={machine.host_cpu(0)}", "gate", "faults=300", f"pin={machine.host_cpu(4)}"]
    workload = rig.workload(*steps, "faults=4000", "gate", cgroup=cgroup)
    workload.wait_until_asleep()
    target = {"cgroup": cgroup.name} if cgroup else {"pid": workload.pid}
    big, small = "cpu_core/instructions/", "cpu_atom/instructions/"
    watch = machine.daemon.watch(
        **target, events=["branches", big, small, "faults"], per_cpu=kind == "pid-by-cpu"
    )
    workload.advance()
    workload.wait_until_asleep()
    stream = watch.stop()
    totals = stream.totals
    assert totals["branches"] == totals[big] + totals[small] == totals["faults"]
    assert totals[big] == pytest.approx(300, abs=50)
    assert stream.summary["complete"] and "coverage" not in stream.summary


def test_a_core_type_that_a_task_never_visits_reads_a_true_zero(rig):
    machine = Machine(rig, HYBRID)
    workload = rig.workload(f"pin={machine.host_cpu(4)}", "gate", "faults=300")
    watch = machine.daemon.watch(pid=workload.pid, events="branches,cpu_core/cpu-cycles/,faults")
    workload.finish()
    stream = watch.end()
    assert stream.totals["cpu_core/cpu-cycles/"] == 0
    assert stream.totals["branches"] == stream.totals["faults"] >= 300
    assert stream.summary["complete"]


def metrics_in(stream, unit):
    names = [formula["name"] for formula in stream.header["formulas"] if formula["unit"] == unit]
    return sorted(stream.summary["metrics"][name] for name in names)


def test_scales_and_units_come_from_sysfs_and_reach_the_metrics(rig):
    machine = Machine(rig, INTEL)
    stream, _ = measure(machine.daemon, events=[READS, ENERGY, "@energy"])
    assert (stream.events[READS]["unit"], stream.events[READS]["scale"]) == ("MiB", 64 / 2**20)
    assert (stream.events[ENERGY]["unit"], stream.events[ENERGY]["scale"]) == (
        "Joules",
        pytest.approx(2**-32, rel=1e-14, abs=0),
    )
    assert [stream.events[name]["pmu"] for name in (READS, ENERGY)] == ["uncore_imc", "power"]
    seconds = stream.summary["elapsed_ns"] / SECOND
    assert pytest.approx(stream.totals[ENERGY] * 2**-32 / seconds, rel=1e-5) in metrics_in(
        stream, "W"
    )


@pytest.mark.parametrize(("model", "boxes"), [(INTEL, 12), (AMD, 6)], ids=["intel", "amd"])
def test_memory_traffic_is_64_bytes_a_count(rig, model, boxes):
    stream, stopwatch = measure(Machine(rig, model).daemon, events="@memory")
    seconds = stream.summary["elapsed_ns"] / SECOND
    reads, writes, both = (rate * seconds / 64 for rate in metrics_in(stream, "B/s"))
    assert boxes in stopwatch.clocks(reads) and boxes in stopwatch.clocks(writes)
    assert both == pytest.approx(reads + writes, rel=1e-4)


def test_a_metric_is_in_the_rows_to_which_its_inputs_apply(rig):
    daemon = Machine(rig, INTEL).daemon
    stream = daemon.watch(
        system=True, events="cycles,instructions,@energy", per_cpu=True, samples=1, interval_ns=MS
    ).end()
    watts = {formula["name"] for formula in stream.header["formulas"]} - {"ipc"}
    assert watts
    for sample in stream.samples:
        assert sample["metrics"].keys() == ({"ipc"} if "cpu" in sample else watts), sample


@pytest.mark.parametrize("kind", ["pid", "cgroup"])
def test_a_process_or_a_cgroup_has_no_share_of_a_socket(rig, kind):
    machine = Machine(rig, INTEL)
    cgroup = rig.cgroup("job") if kind == "cgroup" else None
    workload = rig.workload("gate", "faults=100", "gate", cgroup=cgroup)
    target = {"cgroup": cgroup.name} if cgroup else {"pid": workload.pid}
    watch = machine.daemon.watch(**target, events=[READS, "@energy", "r00c0"])
    assert {counter.config for counter in machine.counters()} == {0xC0}
    workload.advance()
    stream = watch.stop()
    assert "socket" in stream.events[READS]["unavailable"]
    assert stream.totals.pop("r00c0") >= 100
    assert set(stream.totals.values()) == set(stream.summary["metrics"].values()) == {None}
    assert machine.daemon.control.refused("watch.start", **target, events=READS).name == (
        "unavailable"
    )


EVEN, ODD = [0, 2, 4, 6], [1, 3, 5, 7]


def await_counts(daemon, job, event):
    """A job's uncore counters open a moment after it has begun to run."""
    before = daemon.jobs.show(job)["totals"][event] or 0
    until(lambda: (daemon.jobs.show(job)["totals"][event] or 0) > before, f"more of {event}")


def test_each_of_two_jobs_has_its_own_socket(rig):
    machine = Machine(rig, INTEL, stuck={"uncore_imc_2": 1})
    daemon, stopwatch = machine.daemon, Stopwatch()
    with stopwatch.outside():
        for job, cpus in (("even", EVEN), ("odd", ODD)):
            machine.job(job, cpus, events=READS)
            await_counts(daemon, job, READS)
        with stopwatch.inside():
            pass
        even, odd = (daemon.control.call("job.stop", job=job) for job in ("even", "odd"))
    assert 6 in stopwatch.clocks(even["totals"][READS])
    assert 5 in stopwatch.clocks(odd["totals"][READS])
    assert even["complete"] and odd["complete"]


@pytest.mark.parametrize(
    ("cpus", "neighbour"),
    [(EVEN, [6]), ([0, 2], [4, 6]), ([0, 2], ODD), ([*EVEN, 1], [3]), ([0, 2, 4], [6])],
    ids=["overlap", "side-by-side", "half-a-socket", "a-socket-and-a-bit", "all-but-one"],
)
def test_a_job_that_never_has_whole_sockets_to_itself_gets_null(rig, cpus, neighbour):
    machine = Machine(rig, INTEL)
    machine.job("other", neighbour, events="faults")
    cgroup = machine.job("7", cpus, events="@energy,r00c0")
    rig.workload(f"pin={machine.host_cpu(0)}", "gate", "faults=100", cgroup=cgroup).finish()
    summary = machine.daemon.jobs.stop("7")
    assert summary["totals"].pop("r00c0") >= 100
    assert set(summary["totals"].values()) == set(summary["metrics"].values()) == {None}
    assert summary["incomplete"] == ["shared-socket"]


def test_a_core_that_is_kept_for_the_system_does_not_make_a_socket_shared(rig):
    machine = Machine(rig, INTEL)
    daemon, stopwatch = machine.daemon, Stopwatch()
    with stopwatch.outside():
        machine.job("7", [0, 2, 4], events=READS)
        await_counts(daemon, "7", READS)
        with stopwatch.inside():
            pass
        summary = daemon.control.call("job.stop", job="7")
    assert summary["complete"] and 6 in stopwatch.clocks(summary["totals"][READS])


def test_the_time_for_which_a_neighbour_stays_is_left_out(rig):
    machine = Machine(rig, INTEL)
    daemon, stopwatch = machine.daemon, Stopwatch()
    with stopwatch.outside():
        machine.job("7", EVEN, events=[ENERGY, "faults"], interval_ns=50 * MS)
        await_counts(daemon, "7", ENERGY)
        with stopwatch.inside():
            pass
        machine.job("other", [6], events="faults")
    time.sleep(2 * LONG_ENOUGH_S)
    with stopwatch.outside():
        daemon.control.call("job.stop", job="other")
        await_counts(daemon, "7", ENERGY)
        with stopwatch.inside():
            pass
        summary = daemon.control.call("job.stop", job="7")
    assert 1 in stopwatch.clocks(summary["totals"][ENERGY]), (summary, stopwatch)
    assert summary["incomplete"] == ["shared-socket"]
    samples = daemon.logged_stream(summary["watch"]).samples
    known = "".join("n" if sample["counts"][ENERGY] is None else "y" for sample in samples)
    assert re.fullmatch("n*y+n+y+", known), known


def test_ordinary_users_are_refused_unless_the_site_allows_it(rig):
    daemon = Machine(rig, INTEL).daemon
    pid = rig.workload("gate", user=ALICE).pid
    alice = daemon.connect(ALICE)
    for event in (READS, ENERGY, "imc/fixed/", "msr/tsc/"):
        error = alice.refused("watch.start", pid=pid, events=["faults", event])
        assert (error.name, "user_events" in error.message) == ("denied", True), error
        (explained,) = alice.call("events.explain", events=event)["events"]
        assert explained["denied"]
    daemon.reload("user_events = software, other\n")
    assert "unavailable" not in alice.watch(pid=pid, events="msr/tsc/").header["events"][0]


@pytest.mark.parametrize(
    "event", ["cpu/event=0xc0/k", "core/config=0x4300c5/", "core/fixed,config=0x3/", "r2000c0"]
)
def test_no_spelling_gives_an_ordinary_user_the_kernel_or_the_other_thread(rig, event):
    machine = Machine(rig, INTEL)
    pid = rig.workload("gate", user=ALICE).pid
    error = machine.daemon.connect(ALICE).refused("watch.start", pid=pid, events=event)
    assert error.name == "denied", error


@pytest.mark.needs("cgroup2")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
@pytest.mark.parametrize("kind", ["system", "by-box", "job"])
def test_a_restart_loses_nothing(rig, kind, number):
    machine = Machine(rig, INTEL, store=True)
    daemon, stopwatch = machine.daemon, Stopwatch()
    params = {"events": [READS, ENERGY, "cycles"], "interval_ns": 50 * MS}
    with stopwatch.outside():
        if kind == "job":
            machine.job("7", ODD, **params)
            await_counts(daemon, "7", READS)
            await_counts(daemon, "7", ENERGY)
            watch = daemon.jobs.show("7")["watch"]
        else:
            watch = daemon.control.detach(system=True, per_cpu=kind == "by-box", **params)
        with stopwatch.inside():
            daemon.wait_until_saved()
            with daemon.down(number):
                time.sleep(LONG_ENOUGH_S)
        if kind == "job":
            daemon.control.call("job.stop", job="7")
        else:
            daemon.control.call("watch.stop", watch=watch)
    stream = daemon.logged_stream(watch)
    sockets = 1 if kind == "job" else 2
    assert sockets in stopwatch.clocks(stream.totals[ENERGY]), stopwatch
    assert 6 * sockets in stopwatch.clocks(stream.totals[READS])
    assert stream.summary["complete"], stream.summary
    (gap,) = stream.gaps
    assert gap["reason"] == "restart" and "coverage" not in stream.summary
    assert gap["counts"][ENERGY] >= sockets * LONG_ENOUGH_S * SECOND
