"""Where the time went. Each program does one thing for good, so no load can change its samples."""

import json
import shutil
import signal
import sys
from pathlib import Path

import pytest
from harness import ALICE, MS, preload, until

pytestmark = pytest.mark.needs("cgroup2")

CONFIG = """job_events = task-clock
job_interval = 20ms
measure_interval = 50ms
gpu_libraries = libsite
"""
CLASSES = ["computing", "kernel", "mpi", "openmp", "gpu", "unknown"]
LOADER = """
import ctypes, sys
own, other = ctypes.CDLL(sys.argv[1]), ctypes.CDLL(sys.argv[2])
ctypes.c_void_p.in_dll(own, "other").value = ctypes.cast(other.polls_once, ctypes.c_void_p).value
own[sys.argv[3]]()
"""
IN_TWO_THREADS = "import threading; threading.Thread(target=own[sys.argv[3]]).start()\nown["
RANK = {"PMI_RANK": "0", "PMI_SIZE": "2"}
NAPPERS = """
import threading, time
def nap():
    while time.thread_time() < 0.003:
        pass
    while True:
        time.sleep(0.02)
for _ in range(40):
    threading.Thread(target=nap).start()
print("ready", flush=True)
"""
TICKLESS = """
mkdir "$0" "$0/real" "$0/shown"
mount --bind /sys/devices/system/cpu "$0/real"
ln -s "$0"/real/* "$0/shown"
cp --remove-destination "$0/real/possible" "$0/shown/nohz_full"
mount --bind "$0/shown" /sys/devices/system/cpu
exec "$@"
"""


@pytest.fixture
def daemon(rig):
    daemon = rig.daemon(CONFIG, store=True)
    assert "BPF cannot sample" not in daemon.process.err
    return daemon


def spinner(rig, library, function, loader=LOADER):
    paths = [
        shutil.copy(preload.library("spinner"), rig.folder / name)
        for name in (library, "libucp.so.0")
    ]
    return [sys.executable, "-S", "-c", loader, *paths, function]


def spin(rig, *what, **options):
    process = rig.spawn(*spinner(rig, *what), **options)
    process.wait_for("ready\n")
    return process


def parts(summary):
    measured = summary["measured"]
    found = {name: measured[f"time.{name}_ns"] for name in CLASSES}
    assert sum(found.values()) == measured["cpu.user_ns"] + measured["cpu.system_ns"]
    assert {f"time.{name}_ns" for name in CLASSES} <= {*summary["measured_estimates"]}
    return found


def sampled(watch, n=40):
    def enough(_):
        return sum(each.get("measured", {}).get("time.samples", 0) for each in watch.records) >= n

    watch.wait_for(enough, f"{n} samples")
    return watch.stop().summary


@pytest.mark.needs("cc")
@pytest.mark.parametrize(
    ("library", "function", "expected"),
    [
        ("libmpi.so.40", "copies", "mpi"),
        ("mca_btl_tcp.so", "polls", "mpi"),
        ("libgomp.so.1", "reads_clock", "openmp"),
        ("libsite.so", "spins", "gpu"),
        ("libsolver.so", "counts_and_calls_other", "computing"),
    ],
)
@pytest.mark.engines
def test_time_goes_to_the_library_that_it_is_spent_for(rig, daemon, library, function, expected):
    process = spin(rig, library, function)
    found = parts(sampled(daemon.watch(pid=process.pid, events="task-clock", interval_ns=20 * MS)))
    # The kernel's own work at an interrupt is charged to whatever was running.
    assert max(["computing", "mpi", "openmp", "gpu"], key=found.get) == expected


@pytest.mark.engines
def test_a_user_learns_nothing_of_a_child_that_they_may_not_read(rig, daemon):
    hidden = rig.new_path("hidden")
    shutil.copy(shutil.which("yes"), hidden)
    hidden.chmod(0o711)
    command = f"{hidden} >/dev/null"
    if rig.engine == "perf":
        # With no such library it would get only one sample at each look.
        mpi = shutil.copy(preload.library("spinner"), rig.folder / "libmpi.so")
        command = f"LD_PRELOAD={mpi} {command}"
    parent = rig.spawn("sh", "-c", f"echo ready; read go; {command}; :", user=ALICE)
    parent.wait_for("ready")
    users, admins = (
        daemon.watch(user, pid=parent.pid, events="task-clock", interval_ns=20 * MS)
        for user in (ALICE, None)
    )
    parent.write(b"\n")
    sampled(admins, 100)
    # The shell can meet a tick or two before that exec.
    assert (users.stop().summary["measured"]["time.samples"] or 0) < 50


@pytest.mark.needs("cc")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.engines
def test_a_hung_jobs_time_and_phases_survive_a_restart(rig, daemon, cgroup, number):
    process = spin(rig, "libmpi.so.40", "spins")
    cgroup.add(process.pid)
    watch = daemon.jobs.start("7", cgroup)["watch"]

    def hung(after_ns):
        summary = daemon.jobs.show("7")
        measured = summary.get("measured", {})
        is_later = (measured.get("time.mpi_ns") or 0) > after_ns
        return is_later and measured.get("time.stalled_ns") and summary

    before = parts(until(lambda: hung(0), "it to be seen to hang"))["mpi"]
    daemon.wait_until_saved()
    daemon.restart(number)
    until(lambda: hung(before + 50 * MS), "it to be sampled again")
    process.kill()
    summary = daemon.jobs.stop("7")
    daemon.logged_stream(watch)
    for name, total in parts(summary).items():
        column = summary["phases"]["measured"].get(f"time.{name}_ns", {"unit": 1, "values": []})
        rounding = 2 * 48 * column["unit"]  # once when it was saved, and once now
        assert sum(column["values"]) * column["unit"] == pytest.approx(total, abs=rounding + MS)


def test_a_suspended_job_has_not_stalled(rig, daemon, cgroup):
    rig.workload("gate", cgroup=cgroup).wait_until_asleep()
    daemon.jobs.start("7", cgroup)

    def stalled_ns():
        (job,) = daemon.control.call("job.counts")["jobs"]
        return job.get("measured", {}).get("time.stalled_ns")

    until(stalled_ns, "its sleep to be a stall")
    (cgroup.path / "cgroup.freeze").write_text("1")
    until(lambda: stalled_ns() == 0, "the stall to end")
    (cgroup.path / "cgroup.freeze").write_text("0")
    until(stalled_ns, "another stall")


def show_after(daemon, name, amount):
    def shown():
        summary = daemon.jobs.show("7")
        return (summary.get("measured", {}).get(name) or 0) >= amount and summary

    return until(shown, f"{amount} of {name}")


def doubt_of(daemon):
    return until(lambda: daemon.jobs.show("7").get("time_unchecked"), "a doubt")


@pytest.mark.needs("cc")
def test_a_rank_that_loads_no_mpi_library_is_not_checked(rig, daemon, cgroup):
    # Like a static MPICH, it does load UCX.
    cgroup.add(spin(rig, "solver", "spins", env=RANK).pid)
    daemon.jobs.start("7", cgroup)
    assert "ranks load no MPI library" in doubt_of(daemon)


@pytest.mark.needs("cc")
@pytest.mark.engines
def test_threads_that_load_no_openmp_library_are_not_checked(rig, daemon, cgroup):
    loader = LOADER.replace("own[", IN_TWO_THREADS)
    cgroup.add(spin(rig, "solver", "spins", loader, env={"OMP_NUM_THREADS": "2"}).pid)
    daemon.jobs.start("7", cgroup)
    assert "threads load no OpenMP library" in doubt_of(daemon)


@pytest.mark.needs("cc")
@pytest.mark.parametrize(("library", "env"), [("libmpich.so.12", RANK), ("solver", {})])
def test_other_programs_are_checked(rig, daemon, cgroup, library, env):
    cgroup.add(spin(rig, library, "spins", env=env).pid)
    daemon.jobs.start("7", cgroup)
    assert "time_unchecked" not in show_after(daemon, "cpu.user_ns", 700 * MS)


@pytest.mark.needs("cc", "root", "no-system-daemon", "user-perf")
def test_an_ordinary_users_run_finds_who_polls(rig):
    """With no daemon, so in user mode alone; and in a later thread of a later process."""
    loader = LOADER.replace("own[", IN_TWO_THREADS)
    command = ["sh", "-c", '"$@"; :', "sh", *spinner(rig, "libmpi.so.40", "polls", loader)]
    options = ["-e", "task-clock", "-I", "20ms", "-f", "json"]
    ctl = rig.spawn(
        rig.binaries.hpcctl, "run", *options, "--", *command, user=ALICE, env={"HPCD_SOCKET": ""}
    )

    def total(name):
        lines = [json.loads(line) for line in ctl.err.split("\n")[:-1] if line.startswith("{")]
        return sum(line.get("measured", {}).get(name) or 0 for line in lines)

    # Only time in the kernel can take it past all of the time in user mode.
    until(lambda: total("time.mpi_ns") > total("cpu.user_ns") + 20 * MS, "kernel time")


@pytest.mark.needs("root")
def test_clocks_take_a_part_of_the_descriptors_and_give_it_back(rig, cgroup):
    daemon = rig.daemon(CONFIG, engine="perf", wrapper=["prlimit", "--nofile=256"])

    def rings():
        return Path(f"/proc/{daemon.process.pid}/maps").read_text().count("[perf_event]")

    process = rig.spawn(sys.executable, "-S", "-c", NAPPERS)
    process.wait_for("ready")
    cgroup.add(process.pid)
    daemon.jobs.start("7", cgroup)
    until(lambda: rings() >= 256 // 8, "clocks")
    show_after(daemon, "time.samples", 45)
    # A list that changes as it is read can have one too many.
    until(lambda: rings() == 256 // 8, "no more clocks")
    process.kill()
    until(lambda: rings() == 0, "the clocks to be closed")


@pytest.mark.needs("cc", "root", "namespaces")
def test_cpus_with_no_tick_are_interrupted_only_if_the_site_asks(rig, cgroup):
    wrapper = ["unshare", "--mount", "sh", "-ec", TICKLESS, rig.new_path("cpus")]
    daemon = rig.daemon(CONFIG, engine="perf", wrapper=wrapper)
    cgroup.add(spin(rig, "libmpi.so.40", "spins").pid)
    daemon.jobs.start("7", cgroup)
    assert "nohz_full" in doubt_of(daemon)
    found = parts(show_after(daemon, "time.unknown_ns", 1))
    assert found["computing"] == found["mpi"] == 0
    daemon.reload(CONFIG + "sample_tickless = yes\n")
    show_after(daemon, "time.mpi_ns", 1)
