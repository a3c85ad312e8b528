"""A program that misuses its region memory, and a daemon that is restarted under it."""

import errno
import os
import signal
from pathlib import Path

import pytest
from harness import ALICE, BOB, MS, regions, until
from harness.regions import by_name, check_regions

pytestmark = pytest.mark.needs("cgroup2")

CALLS = "repeat=5 [ begin=a end=a ]"


def calls(daemon, job="7"):
    return by_name(daemon.jobs.show(job)).get("a", {}).get("calls")


@pytest.mark.parametrize("abuse", ["scribble=1", "scribble=2", "smear=3", "smear=4", "resize"])
def test_abuse_of_the_memory_harms_only_the_program_s_own_records(rig, daemon, cgroup, abuse):
    before = daemon.descriptors()
    watch = daemon.jobs.start("7", cgroup, interval_ns=5 * MS, uid=ALICE.uid)["watch"]
    vandal = regions.start(rig, daemon, f"{CALLS} gate {abuse} gate", ALICE, cgroup)
    colleague = regions.start(rig, daemon, "begin=b gate end=b", ALICE, cgroup)
    neighbour = regions.start(rig, daemon, f"{CALLS} gate {CALLS}", BOB)
    theirs = daemon.watch(BOB, pid=neighbour.pid)
    for program in (vandal, colleague, neighbour):
        program.advance()
    until(lambda: calls(daemon) == 5, "the calls to be read")
    vandal.advance()
    for program in (vandal, colleague, neighbour):
        program.finish()

    summary = daemon.jobs.stop("7")
    found = check_regions(daemon.log(watch))
    assert (found["a"]["calls"] >= 5, found["b"]["calls"]) == (True, 1)
    assert summary["regions_incomplete"] == ["damaged"] and summary["complete"]
    assert abuse != "resize" or f"shrink {errno.EPERM} seal {errno.EPERM}" in vandal.out
    summary = theirs.end().summary
    assert by_name(summary)["a"]["calls"] == 10 and "regions_incomplete" not in summary
    theirs.client.close()
    daemon.settle(before)


def test_claiming_every_cell_costs_the_daemon_no_more_than_the_quota(rig, cgroup):
    daemon = rig.daemon("user_max_region_memory = 1M\n")
    daemon.jobs.start("7", cgroup, interval_ns=5 * MS)
    vandal = regions.start(rig, daemon, f"{CALLS} claim gate", ALICE, cgroup)
    vandal.advance()
    until(lambda: daemon.jobs.show("7").get("regions_incomplete") == ["quota"], "the quota")
    status = (f"/proc/{daemon.process.pid}/status",)
    shared_kib = int(rig.run("grep", "RssShmem", *status).out.split()[1])
    assert 0 < shared_kib <= 1024
    neighbour = regions.start(rig, daemon, CALLS, BOB)
    theirs = daemon.watch(BOB, pid=neighbour.pid)
    neighbour.finish()
    assert by_name(theirs.end().summary)["a"]["calls"] == 5


@pytest.mark.parametrize("store", [False, True])
def test_memory_that_the_daemon_touched_cannot_be_kept_past_the_quota(rig, cgroup, store):
    daemon = rig.daemon("user_max_region_memory = 1M\n", store=store)
    daemon.jobs.start("7", cgroup, interval_ns=5 * MS)
    vandal = regions.start(rig, daemon, f"{CALLS} claim gate", ALICE, cgroup)
    vandal.advance()
    files = Path(f"/proc/{vandal.pid}/fd").iterdir()
    (memory,) = (path for path in files if "hpcd-regions" in str(path.readlink()))
    with memory.open("rb") as kept:
        until(lambda: os.fstat(kept.fileno()).st_blocks > 512, "the daemon to read it")
        vandal.finish()
        until(lambda: os.fstat(kept.fileno()).st_blocks == 0, "it to be emptied")
    alice = daemon.connect(ALICE)
    until(lambda: alice.call("status")["programs"] == 0, "the quota to be given back")
    assert alice.call("status")["quota"]["region_memory_bytes_used"] == 0
    assert calls(daemon) == 5


def test_programs_that_claim_every_cell_and_exit_cannot_keep_the_daemon_busy(rig, daemon, cgroup):
    def faults():
        return int(Path(f"/proc/{daemon.process.pid}/stat").read_text().split()[9])

    daemon.jobs.start("7", cgroup, interval_ns=0)
    before = faults()
    regions.start(rig, daemon, f"repeat=60 [ fork [ {CALLS} claim ] ]", ALICE, cgroup).finish()
    until(lambda: daemon.status()["programs"] == 0, "the last readings")
    # Each claims 32 KiB for each of 1,024 threads.
    assert (faults() - before) * os.sysconf("SC_PAGESIZE") < 30 * (32 << 20)
    summary = daemon.jobs.stop("7")
    assert (by_name(summary)["a"]["calls"], summary["regions_incomplete"]) == (300, ["quota"])


@pytest.mark.engines
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_regions_are_exact_across_restarts(rig, cgroup, number):
    daemon = rig.daemon(store=True)
    watch = daemon.jobs.start("7", cgroup, interval_ns=5 * MS)["watch"]
    regions.start(rig, daemon, CALLS, cgroup=cgroup).finish()
    stays, leaves = (
        regions.start(rig, daemon, f"begin=open {CALLS} gate {CALLS} gate {CALLS}", ALICE, cgroup)
        for _ in range(2)
    )
    stays.advance()
    leaves.advance()
    until(lambda: daemon.store.count_memory() == 2, "the memory to be stored")
    daemon.wait_until_saved()
    with daemon.down(number):
        stays.advance()
        leaves.finish()
    assert (calls(daemon), daemon.status()["programs"]) == (30, 1)
    daemon.restart(number)
    stays.finish()
    summary = daemon.jobs.stop("7")
    assert check_regions(daemon.log(watch))["a"]["calls"] == 35
    assert "regions_incomplete" not in summary
    until(lambda: daemon.store.count_memory() == 0, "the memory to be let go")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_with_no_store_what_was_reported_stays_and_the_rest_is_flagged(rig, daemon, cgroup, number):
    watch = daemon.jobs.start("7", cgroup, interval_ns=5 * MS)["watch"]
    program = regions.start(rig, daemon, f"connect gate {CALLS} gate {CALLS}", cgroup=cgroup)
    program.advance()
    daemon.wait_until_saved()
    program.advance()
    until(lambda: any(r.get("calls") == 5 for r in daemon.log(watch)), "the calls to be logged")
    daemon.restart(number)
    program.finish()
    regions.start(rig, daemon, CALLS, cgroup=cgroup).finish()
    summary = daemon.jobs.stop("7")
    assert check_regions(daemon.log(watch))["a"]["calls"] == 10
    assert summary["regions_incomplete"] == ["restart"]
