"""GPUs, with the real hpcd-gpu on a stand-in for NVIDIA's library and on a made-up sysfs."""

import os
import signal
import time
from contextlib import closing
from pathlib import Path

import pytest
from harness import ALICE, MS, host, idle, until
from harness.cluster import Reporter, job_stream
from harness.gpus import GIB, GpuNode, add_amd, put

pytestmark = pytest.mark.needs("cgroup2")

CONFIG = "job_events = task-clock\njob_interval = 50ms\nmeasure_interval = 60ms\nlog_delay = 0\n"


def near(value):
    return pytest.approx(value, rel=1e-5)


@pytest.fixture
def node(rig):
    made = GpuNode(rig)
    yield made
    put(made.nvml, hang=None)


class Job:
    """It has one sleeping process."""

    def __init__(self, rig, daemon, name, gpus=None):
        self.daemon, self.name, self.cgroup = daemon, name, rig.cgroup(name)
        self.pid = rig.workload("gate", cgroup=self.cgroup.child("step")).pid
        daemon.jobs.start(name, self.cgroup, **({} if gpus is None else {"allocated_gpus": gpus}))

    def wait(self, what, condition):
        """For a running summary that meets it."""

        def probe():
            summary = self.daemon.jobs.show(self.name)
            return summary if condition(summary) else None

        return until(probe, what)

    def wait_for_gpus(self, key, n=1):
        def known(summary):
            return sum(bool(gpu[key]) for gpu in summary.get("gpus", [])) >= n

        return self.wait(f"{key} of {n} GPUs", known)["gpus"]

    def wait_for_joules(self, joules):
        return self.wait(
            f"{joules} J", lambda s: (s["measured"].get("gpu.energy_uj") or 0) >= joules * 10**6
        )

    def wait_for_reason(self, text):
        self.wait(text, lambda s: text in s.get("unmeasured", {}).get("gpu", ""))

    def stop(self):
        return self.daemon.jobs.stop(self.name)


def wait_for_use(watch):
    watch.wait_for(lambda record: record.get("measured", {}).get("gpu.busy_ns"), "a GPU's use")


def children(daemon):
    lists = idle.thread_files(daemon.process.pid, "children").values()
    return [int(pid) for text in lists for pid in text.split()]


def test_a_job_has_the_figures_of_its_own_gpus(rig, node):
    node.add(0, use=90, energy=10**9)
    node.add(1, use=60, snapshot=5, energy=7 * 10**9, gpm="61 40 20 10", hot="")
    node.add(2, use=0, snapshot=0, power=70_000)
    daemon = node.daemon(CONFIG)
    job = Job(rig, daemon, "7", "1,gpu-2")
    other = rig.workload("gate", cgroup=job.cgroup)
    node.hold(0, {os.getpid(): 9 * GIB})
    node.set(1, clients=f"{job.pid} {3 * GIB}\n{other.pid} {GIB}")
    node.hold(1, {job.pid: 3 * GIB})
    job.wait_for_gpus("sm")
    node.set(1, energy=7 * 10**9 + 500_000)
    job.wait_for_joules(500)
    summary = job.stop()

    busy, idle = summary["gpus"]
    expected = {"uuid": "GPU-1", "name": "NVIDIA H100", "index": 1, "given": True, "used": True}
    expected |= {"shared": False, "memory_bytes": 4 * GIB, "memory_total_bytes": 80 * GIB}
    expected |= {"use": near(0.6), "sm": near(0.4), "tensor": near(0.2), "dram": near(0.1)}
    expected |= {"throttled": 1, "energy_estimate": False}
    assert {key: busy[key] for key in expected} == expected
    assert 500 < busy["energy_j"] <= 500 + len(node.calls(1)) / 1000
    expected = {"uuid": "GPU-2", "given": True, "used": False, "use": 0, "throttled": 0, "sm": None}
    expected |= {"memory_bytes": 0, "power_w": near(70), "energy_estimate": True}
    assert {key: idle[key] for key in expected} == expected

    measured = summary["measured"]
    assert measured["gpu.given_ns"] == busy["use_ns"] + idle["use_ns"]
    assert measured["gpu.busy_ns"] == near(0.6 * busy["use_ns"])
    assert measured["gpu.energy_uj"] == near(10**6 * (busy["energy_j"] + idle["energy_j"]))
    assert measured["gpu.memory_bytes"] == 4 * GIB
    assert "gpu.busy_ns" not in summary["measured_estimates"]
    assert {"gpu.throttled_ns", "gpu.energy_uj"} <= set(summary["measured_estimates"])
    report = Reporter(rig).json(*daemon.log_files())["gpus"]
    assert (report["given"], report["used"], report["memory_bytes"]) == (2, 1, 4 * GIB)
    assert report["use"] == near(measured["gpu.busy_ns"] / measured["gpu.given_ns"])
    assert [gpu["uuid"] for gpu in report["devices"]] == ["GPU-1", "GPU-2"]


def test_the_driver_is_held_only_while_a_gpu_job_runs_and_is_not_paused(rig, node):
    node.add(0, use=50, energy=0)
    daemon = node.daemon(CONFIG)
    assert children(daemon) == []
    plain = Job(rig, daemon, "6")
    plain.wait_for_reason("given no GPU")
    assert node.calls("init") == []

    job = Job(rig, daemon, "7", "0")
    job.wait_for_gpus("use")
    assert node.is_attached()
    with closing(daemon.connect()) as client:
        wait_for_use(client.watch(job="7", events="task-clock", interval_ns=50 * MS))
    asked = time.monotonic()
    holder = daemon.pause()
    # The command waits for that, but for no more than two seconds.
    assert not node.is_attached() or time.monotonic() - asked >= 1.5
    until(lambda: not node.is_attached(), "the driver to be let go of")
    readings = len(node.calls(0))
    node.set(0, energy=900_000)
    job.wait("a lower bound", lambda s: "gpu.busy_ns" in s.get("measured_at_least", []))
    assert len(node.calls(0)) == readings
    holder.finish()
    node.wait_for_round()
    node.set(0, energy=1_000_000)
    job.wait_for_joules(100)
    (gpu,) = job.stop()["gpus"]
    assert 100 < gpu["energy_j"] < 200 and gpu["energy_at_least"]
    until(lambda: not node.is_attached(), "the driver to be let go of")
    assert "gpus" not in plain.stop()


@pytest.mark.parametrize("wide", [None, ""], ids=["usual", "driver-535"])
def test_a_shared_gpu_tells_nothing_of_the_other_work(rig, node, wide):
    put(node.nvml, wide=wide)
    for index in range(3):
        node.add(index, use=77, energy=0, gpm="77 77 77 77")
    daemon = node.daemon(CONFIG)
    node.hold(0, {os.getpid(): 5 * GIB})
    neighbour = Job(rig, daemon, "6", "1")
    neighbour.wait_for_gpus("use")
    job = Job(rig, daemon, "7", "0,1,2")
    node.hold(0, {os.getpid(): 5 * GIB, job.pid: GIB})
    follower = daemon.watch(job="7", events="task-clock", interval_ns=50 * MS)
    job.wait_for_gpus("memory_bytes")
    job.wait_for_gpus("use")
    wait_for_use(follower)
    neighbour.wait("the sharing", lambda s: s["gpus"][0]["shared"])
    by_process, by_grant, own = job.stop()["gpus"]
    for gpu in (by_process, by_grant):
        assert gpu["shared"] and "shared" in gpu["why"]
        assert {gpu[key] for key in ("use", "sm", "power_w", "energy_j", "throttled")} == {None}
    assert (by_process["memory_bytes"], by_process["used"], by_grant["used"]) == (GIB, True, False)
    assert (own["shared"], own["use"]) == (False, near(0.77))
    assert [gpu["shared"] for gpu in follower.end().summary["gpus"]] == [True, True, False]
    assert neighbour.stop()["gpus"][0]["shared"]


def test_a_watch_within_a_job_has_the_gpu_that_its_process_holds(rig, node):
    node.add(0, use=50)
    daemon = node.daemon(CONFIG)
    job = Job(rig, daemon, "7", "0")
    node.hold(0, {job.pid: GIB})
    job.wait_for_gpus("memory_bytes")
    targets = ({"pid": job.pid}, {"cgroup": f"{job.cgroup.name}/step"})
    watches = [daemon.watch(events="task-clock", interval_ns=50 * MS, **t) for t in targets]
    bystander = daemon.watch(events="task-clock", pid=rig.workload("gate").pid)
    for watch in watches:
        wait_for_use(watch)
    node.hold(0, {})
    node.wait_for_round()
    for watch in watches:
        (gpu,) = watch.stop().summary["gpus"]
        assert (gpu["given"], gpu["shared"], gpu["use"]) == (False, False, near(0.5))
    assert "gpus" not in bystander.stop().summary


def test_mig_instances_are_devices_of_their_own(rig, node):
    node.add(0, mig="", gpm="99 99 99 99", energy=0, power=300_000)
    node.add("0/mig0", id=5, gpm="90 90 90 90")
    node.add("0/mig2", id=9, gpm="30 25 5 15", total=10 * GIB)
    node.add(1, mig="")
    node.add("1/mig0", id=1)
    node.add(2, forbidden="")
    node.add(3, snapshot=45)
    job = Job(rig, node.daemon(CONFIG), "7", "MIG-0-mig2,MIG-1-mig0,4")
    node.hold("0/mig0", {os.getpid(): GIB})
    node.hold("0/mig2", {job.pid: 2 * GIB})
    job.wait_for_gpus("memory_bytes")
    job.wait_for_gpus("use", 2)
    hopper, ampere, whole = job.stop()["gpus"]
    expected = {"mig": True, "index": 0, "shared": False, "use": near(0.3), "sm": near(0.25)}
    expected |= {"memory_bytes": 2 * GIB, "memory_total_bytes": 10 * GIB, "energy_j": None}
    assert {key: hopper[key] for key in expected} == expected
    assert (ampere["use"], ampere["used"]) == (None, False) and "Hopper" in ampere["why"]
    assert (whole["uuid"], whole["use"], whole["use_estimate"]) == ("GPU-3", near(0.45), True)


def test_a_counter_that_resets_jumps_or_sticks_gives_no_wrong_energy(rig, node):
    node.add(0, use=50, energy=10**12)
    node.add(1, use=50, energy=5, stuck="")
    job = Job(rig, node.daemon(CONFIG), "7", "0,1")
    job.wait_for_gpus("energy_j")
    for millijoules in (0, 10**15):
        node.set(0, energy=millijoules)
        node.wait_for_round()
    node.set(0, energy=10**15 + 40_000)
    job.wait_for_joules(40)
    reset, stuck = job.stop()["gpus"]
    assert 40 < reset["energy_j"] < 50 and reset["energy_at_least"]
    assert (stuck["energy_j"], stuck["power_w"], stuck["use"]) == (None, None, near(0.5))


def test_a_call_that_hangs_costs_only_the_gpus_figures(rig, node):
    node.add(0, use=50)
    node.add(1, use=50)
    daemon = node.daemon(CONFIG)
    job = Job(rig, daemon, "7", "0")
    job.wait_for_gpus("use")
    put(node.nvml, hang="")
    until(lambda: node.calls("hang"), "the call to hang")
    later = Job(rig, daemon, "8", "1")
    later.wait_for_reason("does not answer")
    job.wait("a lower bound", lambda s: "gpu.busy_ns" in s.get("measured_at_least", []))
    summary = job.stop()
    assert "gpu.busy_ns" in summary["measured_at_least"] and summary["gpus"][0]["use_estimate"]
    assert summary["measured"]["cpu.user_ns"] is not None

    (stuck,) = children(daemon)
    until(lambda: "hpcd-gpu-stuck-0" in Path("/proc/net/unix").read_text(), "it to know")
    second = Job(rig, node.daemon(CONFIG), "9", "0")
    second.wait_for_reason("an earlier hpcd-gpu")
    assert node.calls("init") == children(daemon) == [stuck]
    put(node.nvml, hang=None)
    assert later.wait_for_gpus("use")[0]["use"] == near(0.5)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_service_counts_through_a_restart_of_hpcd(rig, node, number):
    node.add(0, use=50, energy=0)
    _, env = node.service()
    daemon = node.daemon(CONFIG, store=True, env=env)
    job = Job(rig, daemon, "7", "0")
    job.wait_for_gpus("energy_j")
    node.set(0, energy=100_000)
    job.wait_for_joules(100)
    with daemon.down(number):
        node.set(0, energy=300_000)
    job.wait_for_joules(300)
    summary = job.stop()
    assert summary["measured"]["gpu.energy_uj"] == near(summary["gpus"][0]["energy_j"] * 10**6)
    assert 300 < summary["gpus"][0]["energy_j"] < 310
    assert children(daemon) == [] and len(node.calls("init")) == 1


def test_a_helper_that_stands_still_holds_up_no_job(rig, node):
    node.add(0, use=50, energy=0)
    helper, env = node.service()
    job = Job(rig, node.daemon(CONFIG, env=env), "7", "0")
    job.wait_for_gpus("energy_j")
    helper.signal(signal.SIGSTOP)
    until(lambda: helper.states() == {"T"}, "hpcd-gpu to stand still")
    summary = job.stop()
    assert "gpu.energy_uj" in summary["measured_at_least"] and summary["gpus"][0]["energy_at_least"]


def test_a_helper_that_dies_is_replaced_and_its_totals_are_kept(rig, node):
    node.add(0, use=50, energy=0)
    daemon = node.daemon(CONFIG)
    job = Job(rig, daemon, "7", "0")
    job.wait_for_gpus("energy_j")
    node.set(0, energy=100_000)
    job.wait_for_joules(100)
    (first,) = children(daemon)
    os.kill(first, signal.SIGKILL)
    until(lambda: set(node.calls(0)) - {first}, "another hpcd-gpu")
    node.wait_for_round()
    node.set(0, energy=150_000)
    job.wait_for_joules(150)
    (gpu,) = job.stop()["gpus"]
    assert 150 < gpu["energy_j"] < 160 and gpu["energy_at_least"]


def test_a_users_command_has_its_gpu_with_no_service(rig, node):
    host.require("no-system-daemon")
    node.add(0, use=80)
    node.add(1, use=20)
    as_alice = ["setpriv", f"--reuid={ALICE.uid}", f"--regid={ALICE.gid}", "--clear-groups"]
    command = ["sh", "-c", "sh -c 'echo $$ >&2; exec cat'; :"]
    run = rig.spawn(
        *node.wrapper,
        *(as_alice if host.paranoid() <= 2 else []),
        *(rig.binaries.hpcctl, "run", "-f", "json", "-o", "/dev/stdout", "-e", "task-clock"),
        *("--", *command),
        env={"HPCD_SOCKET": ""},
    )
    pid = until(lambda: [line for line in run.err.split("\n")[:-1] if line.isdigit()], "its pid")
    node.hold(0, {os.getpid(): GIB})
    node.hold(1, {int(pid[0]): 2 * GIB})
    node.wait_for_round(1)
    run.close_input()
    assert run.wait() == 0, run
    summary = run.records[-1]
    (gpu,) = summary["gpus"]
    assert (gpu["uuid"], gpu["given"], gpu["used"], gpu["use"]) == ("GPU-1", False, True, near(0.2))
    assert summary["measured"]["gpu.memory_bytes"] == 2 * GIB
    until(lambda: node.calls("shutdown"), "hpcd-gpu to let go")


def test_amd_gpus_are_read_from_sysfs(rig, node):
    add_amd(node.classes, 0, gpu_busy_percent=99)
    add_amd(node.classes, 1, gpu_busy_percent=35)
    add_amd(node.classes, 2, gpu_busy_percent="N/A", product_name="")
    add_amd(node.classes, 3, gpu_busy_percent=99, current_compute_partition="CPX")
    job = Job(rig, node.daemon(CONFIG), "7", "1,2,3")
    put(node.classes / f"kfd/kfd/proc/{job.pid}", vram_5000=0, vram_5001=GIB, vram_5002=0)
    job.wait_for_gpus("memory_bytes")
    job.wait_for_gpus("use")
    sound, garbled, partition = job.stop()["gpus"]
    expected = {"uuid": "GPU-000000000000abc1", "name": "Instinct MI210", "index": 1, "used": True}
    expected |= {"use": near(0.35), "use_estimate": True, "power_w": near(150), "throttled": None}
    expected |= {"energy_estimate": True, "memory_bytes": GIB, "memory_total_bytes": 64 * GIB}
    assert {key: sound[key] for key in expected} == expected
    assert (garbled["name"], garbled["use"], garbled["used"]) == ("AMD GPU", None, False)
    assert (partition["use"], partition["power_w"]) == (None, None)


def test_each_reason_for_no_figures_is_told(rig, node):
    daemon = node.daemon(CONFIG)
    Job(rig, daemon, "1", "0").wait_for_reason("this node has no GPU with")
    assert children(daemon) == []
    node.add(0, use=50)
    put(node.nvml, mismatch="")
    job = Job(rig, daemon, "2", "0")
    job.wait_for_reason("Driver/library version mismatch")
    assert "Driver/library version mismatch" in str(daemon.status())
    put(node.nvml, mismatch=None)
    Job(rig, daemon, "3", "5").wait_for_reason("no GPU of a name or number")
    job.wait_for_gpus("use")
    lost = node.daemon(CONFIG, env={"HPCD_GPU_SOCKET": str(rig.folder / "absent")})
    Job(rig, lost, "4", "0").wait_for_reason("systemctl start hpcd-gpu.socket")


def device(index, use, **more):
    known = {"uuid": f"GPU-{index}", "name": "H100", "index": index, "given": True, "use": use}
    return known | {"used": bool(use), "watched_ns": 60 * 10**9, "use_ns": 60 * 10**9, **more}


@pytest.mark.parametrize(
    ("gpus", "outcome", "words"),
    [
        ([device(0, 0.16), device(1, 0.9)], "passed", ""),
        ([device(0, 0.14)], "findings", "GPU 0 (H100) worked for 14% of the time"),
        ([device(0, 0)], "findings", "built for GPUs"),
        ([device(0, 0.9), device(1, 0)], "findings", "1 of 2 GPUs"),
        ([device(0, None, use_ns=0)], "findings", "never used"),
        ([device(0, None, use_ns=0, used=True, why="no GPM")], "unchecked", "no GPM"),
        ([device(0, 0.01, use_ns=10**9, shared=True)], "unchecked", "shared"),
        ([device(0, 0.01, use_ns=10**9)], "unchecked", "enough of the time"),
        ([device(0, 0), device(1, 0.9, given=False)], "unchecked", "not given"),
        ([], "unchecked", "not in the data"),
    ],
)
def test_idle_gpus_are_found_only_on_sound_figures(rig, gpus, outcome, words):
    report = Reporter(rig).json(job_stream(gpus=gpus, allocated={"gpus": "0"}))
    (item,) = [item for item in report[outcome] if item["finding"] == "idle-gpu"]
    assert words in " ".join(map(str, item.values()))


def test_gpus_that_could_not_be_read_are_not_counted_as_none(rig):
    gpus = Reporter(rig).json(job_stream(allocated={"gpus": "0,1"}))["gpus"]
    assert [gpus[key] for key in ("given", "used", "shared", "use")] == [None] * 4


def test_a_suspended_job_is_not_blamed_and_one_with_no_gpu_is_not_checked(rig):
    def outcomes(**summary):
        report = Reporter(rig).json(job_stream(**summary))
        lists = ("findings", "passed", "unchecked")
        return [key for key in lists for item in report[key] if item["finding"] == "idle-gpu"]

    assert outcomes(gpus=[device(0, 0.1)], suspended_ns=30 * 10**9, waiting_ns=0) == ["passed"]
    assert outcomes(gpus=[device(0, 0.01, given=False, watched_ns=10**9, use_ns=10**9)]) == []
    assert outcomes() == []


def test_the_cpus_that_feed_busy_gpus_are_not_idle(rig):
    def advice(cpus, *uses):
        gpus = [device(index, use) for index, use in enumerate(uses)]
        report = Reporter(rig).json(job_stream(cpus=cpus, busy=lambda *_: 0.05, gpus=gpus))
        return [item["next"] for item in report["findings"] if item["finding"] == "idle-cpus"]

    assert advice(2, 0.9, 0.7) == []
    assert "on its GPUs" in advice(2, 0.9, 0.3)[0]
    assert "hardly computed" in advice(2, 0.3, 0.3)[0]
