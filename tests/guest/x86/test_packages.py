"""The Debian packages' life on a running node. Each test leaves them installed."""

import os
import re
from pathlib import Path

import pytest
import slurm
from harness import check_stream, parse_lines, until
from service import CONFIG, COUNTING, HOOKS, RARE, SOCKET, command, ctl, user

PACKAGES = sorted(Path("/hpcd/packages").glob("*.deb"))
DPKG = ("dpkg", "--force-unsafe-io")
UNITS = ("hpcd.service", "hpcd.socket", "hpcd-metrics.socket")

pytestmark = pytest.mark.skipif(not PACKAGES, reason="not under 'tests/guest/run --packages'")


def dpkg(rig, *arguments, meanwhile=lambda: None):
    """With no answers to give, so that any question fails it."""
    process = rig.spawn(*DPKG, *arguments)
    process.close_input()
    until(lambda: meanwhile() or process.status is not None, "dpkg to finish", 240)
    assert process.status == 0, (process, process.out)
    expected = r".*('/etc/hpcd(/hooks)?' not empty so not removed|downgrading hpcd)"
    said = re.sub(expected, "", process.out + process.err)
    assert not re.search("warning|fail|error", said, re.I), said


def states(name):
    return command("systemctl", "show", "--value", "-p", name, *UNITS).split()


def traces():
    """Whatever has hpcd in its name, of all that an installation or a run could leave."""
    places = ("/etc", "/run", "/var", "/usr/bin", "/usr/sbin", "/usr/include", "/usr/share/doc")
    places += ("/usr/lib/systemd", "/usr/lib/sysusers.d", "/usr/lib/tmpfiles.d")
    found = command("find", *filter(os.path.isdir, places), "-name", "*hpc[cd]*", "-prune").split()
    return found + [str(path) for path in Path("/usr/lib").glob("*/*hpcd*")]


@pytest.fixture
def hook(rig):
    """Go back to the released package, and give one of its hooks, which the site has edited."""
    path = HOOKS / "slurm-prolog"
    shipped = path.read_text()
    command(*DPKG, "--force-depends", "--purge", "hpcctl")
    dpkg(rig, "--force-confnew", "--install", "/hpcd/released.deb")
    path.write_text(f"{path.read_text()}# edited\n")
    yield path
    path.write_text(shipped)


@pytest.fixture
def todays_files():
    paths = (Path("/usr/sbin/hpcd"), Path("/usr/bin/hpcctl"), HOOKS / "slurm-epilog")
    return {path: path.read_bytes() for path in paths}


def test_an_upgrade_from_the_release_loses_no_count_and_no_edit(
    service, rig, cgroup, todays_files, hook
):
    packages = [path for path in PACKAGES if path.name.startswith(("hpcd_", "hpcctl_"))]
    service.configure(*COUNTING)
    service.start()
    edited = (CONFIG.read_text(), hook.read_text())
    pid, socket = service.pid(), SOCKET.stat().st_ctime_ns
    assert Path(f"/proc/{pid}/exe").read_bytes() not in todays_files.values()
    other = rig.cgroup("finished")
    ctl(rig, "job", "start", "finished", "--cgroup", other.name)
    rig.workload("gate", "rare=5", cgroup=other).finish()
    ctl(rig, "job", "stop", "finished")
    ctl(rig, "job", "start", "j", "--cgroup", cgroup.name)
    workload = rig.workload("gate", *["rare=7", "nap=20", "gate"] * 5000, cgroup=cgroup)
    workload.advance()
    dpkg(rig, "--force-confold", "--install", *packages, meanwhile=workload.advance)

    assert all(path.read_bytes() == data for path, data in todays_files.items())
    assert service.pid() != pid
    assert Path(f"/proc/{service.pid()}/exe").readlink() == Path("/usr/sbin/hpcd")
    assert SOCKET.stat().st_ctime_ns == socket
    assert (CONFIG.read_text(), hook.read_text()) == edited
    assert states("UnitFileState")[0] == "disabled"

    workload.advance()
    ctl(rig, "job", "stop", "j")
    stream = service.finished("j")
    assert stream.totals[RARE] == 7 * (workload.out.count("ready\n") - 1)
    assert stream.summary["complete"], stream.summary
    assert [gap["reason"] for gap in stream.gaps] == ["restart"]
    assert service.finished("finished").totals[RARE] == 5


def assert_that_the_node_runs_a_job():
    job = slurm.sbatch("alice", "echo done")
    assert (job.wait(), job.output()) == ("COMPLETED", "done\n")
    slurm.wait_idle()


def test_a_purge_leaves_only_the_hooks_and_an_install_starts_the_service(service, rig):
    service.configure("metrics = yes")
    command("systemctl", "enable", "hpcd.service", "hpcd-metrics.socket")
    service.start()
    pid = service.pid()
    try:
        with slurm.cluster(*slurm.HOOK_LINES):
            dpkg(rig, "--remove", "hpcd")
            assert_that_the_node_runs_a_job()
            dpkg(rig, "--purge", *(path.name.partition("_")[0] for path in PACKAGES))
            assert_that_the_node_runs_a_job()
        left = Path(f"/proc/{pid}").exists(), states("ActiveState"), traces()
        kept = list(HOOKS.parent.iterdir())
        command("userdel", "hpcd")
    finally:
        dpkg(rig, "--install", *PACKAGES)
        found = states("UnitFileState"), states("ActiveState")
        command("systemctl", "disable", "hpcd.service")
    assert found == (["enabled", "enabled", "disabled"], ["active", "active", "inactive"])
    assert service.show("User") == "hpcd" and service.call("status")["engine"] == "bpf"

    counted = ("-e", "page-faults", "-f", "json", "--", rig.binaries.workload, "faults=3000")
    run = ctl(rig, "run", *counted, user=user("alice"))
    assert 3000 <= check_stream(parse_lines(run.err)).totals["page-faults"] < 3200
    assert (left, kept) == ((False, ["inactive"] * 3, ["/etc/hpcd"]), [HOOKS])
