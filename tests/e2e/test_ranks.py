"""Which processes are ranks, and what each did. Shells stand in for the launchers."""

import json
import shutil
import signal
import sys

import pytest
from harness import ALICE, MS, preload, until
from harness.mishaps import Mishaps

pytestmark = [pytest.mark.needs("cgroup2"), pytest.mark.engines("bpf", "perf")]

CONFIG = "job_events = task-clock\nmeasure_interval = 50ms\n"
# It uses far more CPU time than a wrapper or an exec, and stays until the launcher's input ends.
WORK = "-c 'i=0; while [ $i -lt 40000 ]; do i=$((i+1)); done; echo ready; read x <&3'"
SPIN = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).spins()"


@pytest.fixture
def daemon(rig):
    return rig.daemon(CONFIG, store=True)


def shell(rig, name):
    return shutil.copy(shutil.which("sh"), rig.folder / name)


def launcher(rig, program, *commands):
    """A command that starts the others, and waits for them."""
    script = rig.new_path("script")
    script.write_text("".join(f"{command} &\n" for command in commands) + "wait\n")
    return f"{program} {script}"


def start(rig, cgroup, command, n_ready, **options):
    process = rig.spawn("sh", "-c", f"exec 3<&0; read go; {command}", **options)
    cgroup.add(process.pid)
    process.write(b"\n")
    process.wait_for("ready\n" * n_ready)
    return process


def launches(summary):
    return summary.get("ranks", {}).get("launches", [])


def numbers(summary):
    return sorted((launch["program"], launch["numbers"]) for launch in launches(summary))


def figures(launch, name):
    column = launch["measured"].get(name, {"unit": 0, "values": launch["numbers"]})
    return [value * column["unit"] for value in column["values"]]


def test_ranks_are_told_from_scripts_agents_and_wrappers(rig, daemon, cgroup):
    def ranks(name, variable, *those):
        program = shell(rig, name)
        return [f"{variable}={n} {launcher(rig, 'sh', f'{program} {WORK}')}" for n in those]

    node = "SLURM_STEP_ID=1 SLURM_PROCID=1 PMIX_RANK=1"
    open_mpi, mpich = ranks("open", "OMPI_COMM_WORLD_RANK", 2, 3), ranks("mpich", "PMI_RANK", 0, 1)
    script = launcher(
        rig,
        "SLURM_PROCID=0 SECRET=opensesame sh",
        f"{shell(rig, 'serial')} {WORK}",
        launcher(rig, "sh", *ranks("tasks", "SLURM_STEP_ID=0 SLURM_PROCID", 0, 5)),
        launcher(rig, f"{node} {shell(rig, 'orted')}", *open_mpi),
        launcher(rig, f"{node} {shell(rig, 'hydra_pmi_proxy')}", *mpich),
        *ranks("alone", "PMI_SIZE=1 PMI_RANK", 0),
        *ranks("odd", "PMI_RANK", "-1", "x", "99999999999"),
    )
    start(rig, cgroup, script, 11)
    daemon.jobs.start("7", cgroup)
    expected = [("mpich", [0, 1]), ("open", [2, 3]), ("tasks", [0, 5])]
    until(lambda: numbers(daemon.jobs.show("7")) == expected, "the three launches")
    summary = daemon.jobs.stop("7")
    assert numbers(summary) == expected
    assert "sesame" not in json.dumps(summary)


def test_launches_in_a_row_add_up_and_those_side_by_side_do_not(rig, daemon, cgroup):
    program = shell(rig, "app")
    command = launcher(rig, "sh", *(f"PMI_RANK={n} {program} {WORK}" for n in (0, 1)))
    daemon.jobs.start("7", cgroup)

    def wait_for(runs):
        def listed():
            summary = daemon.jobs.show("7")
            whole = numbers(summary) == [("app", [0, 1])] * len(runs)
            return whole and [launch["runs"] for launch in launches(summary)] == runs

        until(listed, f"launches with {runs} runs")

    def finish(process):
        """After a look that began when it was known."""
        for _ in range(2):
            seen = launches(daemon.jobs.show("7"))
            until(lambda old=seen: launches(daemon.jobs.show("7")) != old, "another look")
        process.close_input()
        process.wait()

    first = start(rig, cgroup, command, 2)
    wait_for([1])
    finish(first)
    second = start(rig, cgroup, command, 2)
    wait_for([1, 1])
    finish(second)
    wait_for([2])
    for _ in range(2):
        start(rig, cgroup, command, 2)
    wait_for([2, 1, 1])


@pytest.mark.needs("cc")
def test_each_ranks_time_in_mpi_survives_a_restart(rig, daemon, cgroup):
    commands = [
        f"PMI_RANK={n} {sys.executable} -S -c '{SPIN}' "
        + str(shutil.copy(preload.library("spinner"), rig.folder / library))
        for n, library in enumerate(["libmpi.so.40", "libsolver.so"])
    ]
    start(rig, cgroup, launcher(rig, "sh", *commands), 2)
    daemon.jobs.start("7", cgroup)

    def past(least):
        for launch in launches(daemon.jobs.show("7")):
            found = figures(launch, "main_mpi_ns")[0], figures(launch, "useful_ns")[-1]
            if launch["numbers"] == [0, 1] and min(found) > least:
                return found
        return None

    before = until(lambda: past(0), "each rank to be sampled")
    daemon.wait_until_saved()
    daemon.restart(signal.SIGTERM)
    assert past(0.99 * min(before))
    until(lambda: past(max(before) + 10**8), "each rank to be sampled again")
    (launch,) = launches(daemon.jobs.stop("7"))
    assert (launch["runs"], figures(launch, "threads")) == (1, [1, 1])
    assert figures(launch, "mpi_ns")[1] == 0
    assert min(figures(launch, "memory_bytes")) > 2**20


def test_a_user_is_not_told_the_rank_of_a_process_that_they_may_not_read(rig, daemon):
    cgroup, hidden = rig.cgroup("own", ALICE), shell(rig, "hidden")
    hidden.chmod(0o711)
    commands = [f"PMI_RANK={n} {each} {WORK}" for n, each in enumerate([shell(rig, "app"), hidden])]
    start(rig, cgroup, launcher(rig, "sh", *commands), 2, user=ALICE)
    daemon.jobs.start("7", cgroup)
    until(lambda: numbers(daemon.jobs.show("7")) == [("app", [0, 1])], "an admin to see both")

    def seen():
        watch = daemon.watch(ALICE, cgroup=cgroup.name, events="task-clock", interval_ns=50 * MS)
        watch.wait_for(lambda _: len(watch.records) > 8, "some samples")
        return numbers(watch.stop().summary)

    assert until(seen, "a watch that lasts for two looks") == [("app", [0])]


@pytest.mark.needs("root")
def test_an_environment_that_cannot_be_read_holds_up_no_other_job(rig):
    mishaps = Mishaps(rig, CONFIG)
    jobs, stuck, other = mishaps.daemon.jobs, rig.cgroup("stuck"), rig.cgroup("other")
    program = shell(rig, "app")
    command = launcher(rig, "sh", *(f"PMI_RANK={n} {program} {WORK}" for n in (0, 1)))
    process = start(rig, stuck, f"exec {command}", 2)
    start(rig, other, command, 2)
    with mishaps.reading_hung(f"/proc/{process.pid}/environ"):
        jobs.start("7", stuck)
        mishaps.wait_for_hanging()
        jobs.start("8", other)
        until(lambda: numbers(jobs.show("8")) == [("app", [0, 1])], "the other job's ranks")
        assert "ranks" not in jobs.stop("7")
