"""hpcd ends while the one disk of its log and its state is full or hangs, and no job is lost."""

import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import ALICE, logs, until
from harness.mishaps import Mishaps

pytestmark = pytest.mark.needs("cgroup2")


class SmallDisk:
    def __init__(self, rig, **options):
        folder = rig.new_path("disk")
        folder.mkdir()
        mount = 'mount -t tmpfs -o size=2m none "$0" && echo mounted && exec cat'
        holder = rig.spawn("unshare", "--mount", "sh", "-c", mount, folder)
        holder.wait_for("mounted")
        self.folder = folder = Path(f"/proc/{holder.pid}/root{folder}")
        self.daemon = daemon = rig.daemon(start=False, **options)
        daemon.log_dir, daemon.state_file = folder / "log", folder / "state/state.jsonl"
        daemon.argv += ["--log-dir", daemon.log_dir, "--state-dir", folder / "state"]
        daemon.start()
        daemon.wait_until_saved()

    @contextmanager
    def full(self):
        with (self.folder / "filler").open("wb", buffering=0) as filler:
            with pytest.raises(OSError, match="No space"):
                while True:
                    filler.write(bytes(4096))
            yield
            filler.truncate(0)


def run_jobs(rig, daemon, hit, numbers):
    """Returns their summaries as the history would: newest first."""
    summaries = []
    for n in numbers:
        cgroup = rig.cgroup(str(n))
        daemon.jobs.start(str(n), cgroup, events=hit, uid=ALICE.uid)
        daemon.jobs.work(cgroup, n)
        summaries.insert(0, daemon.control.call("job.stop", job=str(n)))
        assert summaries[0]["totals"] == {hit: n}
    return summaries


def start_running(rig, daemon, hit):
    cgroup = rig.cgroup("running")
    daemon.jobs.start("running", cgroup, events=hit, uid=ALICE.uid, labels={"k": "v"})
    daemon.jobs.work(cgroup, 300)
    return cgroup


def alices_history(daemon):
    return daemon.connect(ALICE).call("job.history")["summaries"]


def check_all_there(daemon, hit, summaries):
    """The disk is well again. Each stream must be in the log whole, and once."""
    assert [daemon.logged_stream(s["watch"]).summary for s in summaries] == summaries
    summary = daemon.jobs.stop("running")
    assert (summary["totals"], summary["complete"]) == ({hit: 321}, True)
    assert (summary["owner"], summary["labels"]) == (ALICE.uid, {"k": "v"})
    until(lambda: daemon.store.count_spills() == 0, "the spills to go")
    with daemon.down(signal.SIGKILL):
        daemon.store.forget()
    assert alices_history(daemon) == [summary, *summaries]


@pytest.mark.engines
@pytest.mark.needs("namespaces")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_restarts_on_a_full_disk(rig, hit, number):
    disk = SmallDisk(rig, store=True)
    daemon = disk.daemon
    with disk.full():
        summaries = run_jobs(rig, daemon, hit, range(12))
        cgroup = start_running(rig, daemon, hit)
        assert all("No space" in daemon.status()[part]["error"] for part in ("log", "state"))
        with daemon.down(number):
            daemon.jobs.work(cgroup, 20)
        assert alices_history(daemon) == summaries
        summaries = run_jobs(rig, daemon, hit, range(12, 20)) + summaries
        daemon.restart(number)
        assert alices_history(daemon) == summaries
        daemon.jobs.work(cgroup, 1)
    check_all_there(daemon, hit, summaries)


@pytest.mark.needs("namespaces")
def test_full_stops_on_a_full_disk(rig, hit):
    """With no descriptor store, as across a reboot, the reserved room must do."""
    disk = SmallDisk(rig)
    daemon = disk.daemon
    with disk.full():
        summaries = run_jobs(rig, daemon, hit, range(12))
        start_running(rig, daemon, hit)
        daemon.restart()
        summaries = run_jobs(rig, daemon, hit, range(12, 20)) + summaries
        daemon.restart()
        assert alices_history(daemon) == summaries
        running = daemon.jobs.show("running")
        assert (running["owner"], running["totals"]) == (ALICE.uid, {hit: 300})

    def logged():
        return [r for r in daemon.log() if r["type"] == "summary" and r["job"] != "marker"]

    until(lambda: len(logged()) >= 20, "the summaries to be logged")
    daemon.restart()
    daemon.stop()
    assert logged() == summaries[::-1]


@pytest.mark.engines
def test_a_crash_while_the_disk_hangs(rig, hit):
    mishaps = Mishaps(rig, store=True)
    daemon = mishaps.daemon
    daemon.wait_until_saved()
    with mishaps.hung(daemon.state_dir.parent):
        summaries = run_jobs(rig, daemon, hit, range(3))
        cgroup = start_running(rig, daemon, hit)
        daemon.stop(signal.SIGKILL)
    # As if some of the write that hung had got through.
    first, second = daemon.store.unwritten_log().splitlines(keepends=True)[:2]
    with (daemon.log_dir / "hpcd.jsonl").open("ab") as log:
        log.write(first + second[:20])
    daemon.jobs.work(cgroup, 21)
    daemon.start()
    assert alices_history(daemon) == summaries
    check_all_there(daemon, hit, summaries)
    assert logs.text(daemon.log_dir).count(first.decode()) == 1
