"""The part of the corpus in tests/bench that a busy machine can only delay: real MPICH jobs, whose
evidence is waited for."""

import pytest
from harness import host, until
from harness.cluster import Reporter

pytestmark = [pytest.mark.needs("cgroup2", "two-cpus", "mpich"), pytest.mark.engines]


@pytest.fixture
def start(rig, daemon, cgroup):
    """Starts two ranks as a job, and returns a function that gives its report so far."""

    def start(way, seconds):
        rig.run("mpicc.mpich", "-O2", host.SOURCE / "tests/bench/corpus/ranks.c", "-o", "ranks")
        daemon.jobs.start("7", cgroup, events="task-clock", allocated_cpus=2)
        mpirun = "mpirun.mpich -localhost 127.0.0.1 -hosts 127.0.0.1 -bind-to core -np 2"
        launch = f"read go; exec {mpirun} ./ranks {way} {seconds}"
        launcher = rig.spawn("sh", "-c", launch)
        cgroup.add(launcher.pid)
        launcher.write(b"\n")
        (rig.folder / "site.conf").write_text("min_elapsed = 1s\n")
        options = ("--thresholds", "site.conf", "--socket", daemon.socket, "--job", "7")
        return lambda: Reporter(rig).json(*options)

    return start


def test_the_rank_with_more_work_is_named(start):
    report = start("uneven", 600)

    def sampled():
        found = report()
        ranks = found["ranks"] or []
        if len(ranks) < 2 or any(None in (rank["useful_ns"], rank["mpi"]) for rank in ranks):
            return None
        # While other work has the first rank's CPU, the second waits for it.
        return ranks[1]["useful_ns"] > 1e9 and ranks[0]["mpi"] > ranks[1]["mpi"] and found

    found = until(sampled, "a second of work, for which the first rank waits")
    idle, busy = found["ranks"]
    assert idle["useful_ns"] < busy["useful_ns"], found
    assert sum(found["time"].values()) == pytest.approx(1)


def test_a_deadlock_is_a_stall_in_mpi(start):
    report = start("deadlock", 0.5)

    def stall():
        return "".join(r["evidence"] for r in report()["findings"] if r["finding"] == "stalled")

    # A launch that is slow to begin is a stall of another kind.
    until(lambda: "spinning in MPI" in stall(), "the finding")
