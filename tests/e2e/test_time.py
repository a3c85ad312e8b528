"""Where the time went. Each program does one thing for good, so no load can change its samples."""

import shutil
import signal
import sys

import pytest
from harness import ALICE, MS, preload, until

pytestmark = [pytest.mark.needs("cgroup2"), pytest.mark.engines("bpf")]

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


@pytest.fixture
def daemon(rig):
    daemon = rig.daemon(CONFIG, store=True)
    assert "BPF cannot sample" not in daemon.process.err
    return daemon


def spin(rig, library, function, **options):
    paths = [
        shutil.copy(preload.library("spinner"), rig.folder / name)
        for name in (library, "libucp.so.0")
    ]
    process = rig.spawn(sys.executable, "-S", "-c", LOADER, *paths, function, **options)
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
def test_time_goes_to_the_library_that_it_is_spent_for(rig, daemon, library, function, expected):
    process = spin(rig, library, function)
    found = parts(sampled(daemon.watch(pid=process.pid, events="task-clock", interval_ns=20 * MS)))
    # The kernel's own work at an interrupt is charged to whatever was running.
    assert max(["computing", "mpi", "openmp", "gpu"], key=found.get) == expected


def test_a_user_learns_nothing_of_a_child_that_they_may_not_read(rig, daemon):
    hidden = rig.new_path("hidden")
    shutil.copy(shutil.which("yes"), hidden)
    hidden.chmod(0o711)
    parent = rig.spawn("sh", "-c", f"echo ready; read go; {hidden} >/dev/null; :", user=ALICE)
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
