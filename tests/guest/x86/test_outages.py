"""What the service's sandbox must allow, so that no job vanishes in an outage."""

import shutil

import pytest
from harness import until
from service import COUNTING, LOG_DIR, RARE, STATE_DIR, command, kill


@pytest.fixture
def disk(rig, service):
    """One small disk for the log and the state."""
    folder = rig.new_path("disk")
    for directory in (folder, LOG_DIR, STATE_DIR):
        directory.mkdir(exist_ok=True)
    command("mount", "-t", "tmpfs", "-o", "size=2m", "none", str(folder))
    for name, directory in (("log", LOG_DIR), ("state", STATE_DIR)):
        (folder / name).mkdir(mode=0o700)
        shutil.chown(folder / name, "hpcd", "hpcd")
        command("mount", "--bind", str(folder / name), str(directory))
    yield folder
    service.stop()
    command("umount", str(LOG_DIR), str(STATE_DIR), str(folder))


def test_jobs_outlast_a_crash_and_a_full_stop_on_a_full_disk(rig, service, disk):
    service.allow_outages()
    service.configure(*COUNTING)
    service.start()
    until((STATE_DIR / "state.reserve").exists, "the first save")
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(2 << 20))
    summaries = []
    for n in range(5):
        cgroup = rig.cgroup(str(n))
        service.call("job.start", job=str(n), cgroup=cgroup.name)
        rig.workload("gate", f"rare={n}", cgroup=cgroup).finish()
        summaries.insert(0, service.call("job.stop", job=str(n)))
    assert [summary["totals"][RARE] for summary in summaries] == [4, 3, 2, 1, 0]
    assert "No space" in service.call("status")["state"]["error"]
    with service.outage(kill):
        pass
    assert service.call("job.history")["summaries"] == summaries
    service.stop()
    (disk / "filler").unlink()
    service.start()
    assert service.call("job.history")["summaries"] == summaries
    until(lambda: all(s in service.log(s["watch"]) for s in summaries), "the logged summaries")


@pytest.mark.parametrize("engine", ["perf"])
def test_a_job_that_falls_in_an_outage_is_on_the_record(rig, service):
    service.allow_outages()
    service.configure(*COUNTING, f"job_cgroups = {rig.subtree.name}/job_%j")
    service.start()
    until((STATE_DIR / "state.jsonl").exists, "the first save")
    with service.outage(kill):
        cgroup = rig.cgroup("job_7")
        rig.workload("gate", "spin=200", cgroup=cgroup).finish()
        used_ns = cgroup.stat("cpu.stat")["usage_usec"] * 1000
        cgroup.remove()
    assert "restart" in service.call("job.stop", job="7")["incomplete"]
    (record,) = until(lambda: service.history("/uncounted"), "a record of the time")
    assert record["max_missed_cpu_ns"] == pytest.approx(used_ns, rel=0.1)
