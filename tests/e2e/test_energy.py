"""Energy, from made-up counters on a modelled machine. CPUs 0, 2, 4 and 6 are socket 0."""

import json
import signal
from contextlib import closing
from itertools import pairwise

import pytest
from harness import ALICE, INTEL, MS, Machine, check_stream, until
from harness.node_files import RAPL_RANGE_UJ, NodeFiles

pytestmark = pytest.mark.needs("cgroup2", "models")

CONFIG = "job_events = task-clock\njob_interval = 20ms\nmeasure_interval = 20ms\nlog_delay = 0\n"
CPU, MEMORY = "energy.cpu_uj", "energy.memory_uj"
J = 10**6


class Sockets:
    """Each counter gains a microjoule at each read, and what use() has asked for since the last.

    hpcd reads socket 0 first and /proc/stat last, so the first read moves them all.
    """

    def __init__(self, node, busy=()):
        self.values = {"0": RAPL_RANGE_UJ - 100 * J, "0:1": 0, "1": 10**11, "1:0": 0}
        self.always = {}
        self.moves = 0
        self._stat = node.folder / "proc/stat"
        self._busy = busy
        self._asked = []
        self._ticks = 0
        self._write_stat()
        self.first = node.zone("0", "package-0", self._move)
        for number, name in (("0:1", "dram"), ("1", "package-1"), ("1:0", "dram")):
            node.zone(number, name, lambda number=number: self.values[number])
        # These overlap the others.
        for number, name in (("0:0", "core"), ("2", "psys")):
            node.zone(number, name, lambda: self._ticks * J)

    def _write_stat(self):
        self._ticks += 100
        lines = ["cpu  9 9 9 9 9 9 9 9 0 0"]
        for cpu in INTEL.cpus:
            user = self._ticks * (cpu in self._busy)
            lines += [f"cpu{cpu} {user} 0 0 {self._ticks - user} 0 0 0 0 0 0"]
        self._stat.write_text("\n".join([*lines, "intr 5 1 4", ""]))

    def _move(self):
        self._write_stat()
        joules = self._asked.pop(0) if self._asked else self.always
        for zone, value in self.values.items():
            if isinstance(value, int):
                self.values[zone] = (value + joules.get(zone, 0) * J + 1) % RAPL_RANGE_UJ
        self.moves += 1
        return self.values["0"]

    def use(self, joules):
        """It comes in the second reading from now, so that jobs have had their CPUs throughout."""
        self._asked += [{}, joules]


@pytest.fixture
def node(rig):
    with closing(NodeFiles(rig)) as made:
        yield made


def joules(summary):
    return tuple((summary.get("measured", {}).get(name) or 0) / J for name in (CPU, MEMORY))


def report(daemon, job):
    out = daemon.ctl("report", "--job", job, "-f", "json", *daemon.log_files()).out
    return json.loads(out)["energy"]


def wait_for_a_reading(sockets):
    n = sockets.moves
    until(lambda: sockets.moves > n, "a reading")


def test_the_jobs_shares_and_the_rest_add_up_to_the_counters(rig, node):
    sockets = Sockets(node, busy=[0, 1, 3])
    machine = Machine(rig, INTEL, CONFIG, wrapper=node.wrapper)
    jobs = machine.daemon.jobs
    given = {"busy": [0, 2], "idle": [4], "socket": [1, 3, 5, 7]}
    for job, cpus in given.items():
        machine.job(job, cpus)
    wait_for_a_reading(sockets)
    # Socket 0's counter wraps. Its weights are 3, 1, 1, and 1 for CPU 6, which is the system's.
    sockets.use({"0": 600, "0:1": 60, "1": 510, "1:0": 70})
    until(lambda: all(all(joules(jobs.show(job))) for job in given), "the shares")
    assert not any(CPU in jobs.show(job).get("measured_at_least", []) for job in given)

    # A crash keeps the totals and their basis, and the outage makes them lower bounds.
    for watch in (jobs.show(job)["watch"] for job in given):
        until(
            lambda w=watch: check_stream(machine.daemon.log(w), ended=False).measured(MEMORY),
            "the log",
        )
    machine.daemon.wait_until_saved()
    machine.daemon.restart(signal.SIGKILL)
    until(lambda: CPU in jobs.show("socket").get("measured_at_least", []), "a lower bound")
    summaries = {job: jobs.stop(job) for job in given}
    shares = {job: joules(summary) for job, summary in summaries.items()}
    assert shares == {"busy": (400, 40), "idle": (100, 10), "socket": (510, 70)}
    rest = (600 / 6, 60 / 6)
    assert [sum(parts) for parts in zip(*shares.values(), rest, strict=True)] == [1110, 130]

    for job, basis in (("busy", "apportioned"), ("socket", "measured")):
        assert summaries[job]["energy"] == {"basis": basis}
        assert (CPU in summaries[job].get("measured_estimates", [])) == (basis == "apportioned")
        energy = report(machine.daemon, job)
        assert (energy["basis"], energy["total_j"]) == (basis, sum(shares[job]))
        assert (energy["cpu"]["basis"], energy["cpu"]["joules"]) == (basis, shares[job][0])
        assert (energy["memory"]["joules"], energy["gpu"]) == (shares[job][1], None)


def test_jobs_on_the_same_cpus_divide_it_by_cpu_time_and_users_get_it_coarse(rig, node):
    node.write("proc/stat", "")
    machine = Machine(rig, INTEL, CONFIG, wrapper=node.wrapper)
    daemon = machine.daemon
    # Connecting changes the uid of this whole process, so it comes before the files' threads.
    alice = daemon.connect(ALICE)
    sockets = Sockets(node, busy=[0])
    sockets.always = {"0": 607, "1": 1}
    cgroups = {job: machine.job(job, [0, 2, 4, 6]) for job in ("works", "sleeps")}
    worker = rig.workload("gate", "spin=600000", user=ALICE, cgroup=cgroups["works"])
    worker.release()

    def watch():
        return alice.watch(pid=worker.pid, events="task-clock", interval_ns=10 * MS)

    def has_energy():
        watch().stop()
        paid = daemon.jobs.show("works").get("energy") == {"basis": "apportioned"}
        return (
            paid
            and len(sockets.first.times) >= 3
            and any(CPU in r.get("measured", {}) for r in lasting.records)
        )

    lasting = watch()
    until(has_energy, "energy, while a user starts and stops watches")
    stream = lasting.stop()
    until(lambda: "too little" in daemon.jobs.show("sleeps")["unmeasured"]["energy"], "a reason")
    works, sleeps = (daemon.jobs.stop(job) for job in cgroups)
    assert joules(sleeps) == (0, 0)
    assert works["energy"] == stream.summary["energy"] == {"basis": "apportioned"}
    assert 0 < joules(works)[0] < 607 * len(sockets.first.times)
    assert all(value % J == 0 for value in stream.measured(CPU))
    assert min(later - earlier for earlier, later in pairwise(sockets.first.times)) >= 0.9


def test_a_counter_is_rounded_and_one_that_is_no_good_gives_null(rig, node):
    sockets = Sockets(node)
    node.write("sys/class/powercap/intel-rapl:3/name", "package-1-die-1")
    node.write("sys/class/powercap/intel-rapl:3/energy_uj", 5)
    machine = Machine(rig, INTEL, CONFIG, wrapper=node.wrapper)
    jobs = machine.daemon.jobs
    machine.job("0", [0, 2, 4, 6])
    machine.job("1", [1, 3, 5, 7])
    wait_for_a_reading(sockets)
    sockets.values["1:0"] = "12?4"
    sockets.use({"0": 39, "0:1": -1, "1": 20})
    until(lambda: joules(jobs.show("0"))[0] and joules(jobs.show("1"))[0], "the readings")
    first, second = jobs.stop("0"), jobs.stop("1")
    # The memory's counter of socket 0 has fallen, and the second die of socket 1 stands still.
    assert (joules(first), joules(second)) == ((30, 0), (20, 0))
    assert first["measured"][MEMORY] is second["measured"][MEMORY] is None
    assert "garbled" in second["unmeasured"][MEMORY]
    assert CPU in second["measured_at_least"]


def test_crays_counters_are_for_the_whole_node(rig, node, cgroup):
    served = node.serve(
        "sys/cray/pm_counters/cpu_energy",
        lambda: f"{10**9 + 3000 * (len(served.times) > 2)} J 1700000000000000 us",
    )
    daemon = rig.daemon(CONFIG, wrapper=node.wrapper)
    rig.workload("gate", cgroup=cgroup)
    daemon.jobs.start("7", cgroup)
    until(lambda: joules(daemon.jobs.show("7"))[0], "the reading")
    summary = daemon.jobs.stop("7")
    assert (joules(summary), summary["energy"]) == ((3000, 0), {"basis": "measured"})


def test_counters_that_are_closed_to_hpcd_give_a_remedy(rig, node, cgroup):
    node.write("sys/class/powercap/intel-rapl:0/name", "package-0")
    node.write("sys/class/powercap/intel-rapl:0/energy_uj", 5)
    node.nfs(0, ("/home", 50, 9000, 0, 0))
    (node.folder / "sys/fs/lustre/llite").mkdir(parents=True)
    for name in ("sys/class/powercap/intel-rapl:0/energy_uj", "proc/1/mountstats"):
        (node.folder / name).chmod(0)
    unprivileged = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    daemon = rig.daemon(CONFIG, wrapper=[*node.wrapper, *unprivileged])
    daemon.jobs.start("7", cgroup)
    expected = {
        "energy": "only to root",
        "network.nfs_read_bytes": "CAP_DAC_READ_SEARCH",
        "network.lustre_calls": "debugfs",
    }

    def is_told():
        reasons = daemon.jobs.show("7")["unmeasured"]
        return all(words in reasons.get(name, "") for name, words in expected.items())

    until(is_told, "the reasons")
    remedies = {item["name"]: item.get("remedy") for item in daemon.status()["collectors"]}
    assert "CAP_DAC_READ_SEARCH" in remedies["energy"]
    assert "mount debugfs" in remedies["lustre"]


def test_a_node_with_no_counters_says_so(rig, node, cgroup):
    daemon = rig.daemon(CONFIG, wrapper=node.wrapper)
    daemon.jobs.start("7", cgroup)
    assert "energy" not in daemon.jobs.stop("7")
    energy = report(daemon, "7")
    assert (energy["basis"], energy["total_j"], energy["cpu"]) == (None, None, None)
    assert "no RAPL" in energy["unknown"]
