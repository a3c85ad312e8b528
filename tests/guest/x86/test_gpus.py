"""hpcd-gpu under its shipped units, on a made-up AMD card."""

from pathlib import Path

import pytest
from harness import until
from harness.gpus import GIB, add_amd, put
from service import command, user


def helper_pid():
    return int(command("systemctl", "show", "--value", "-p", "MainPID", "hpcd-gpu.service"))


@pytest.fixture
def classes(rig, service):
    """It takes the place of /sys/class, for each service that starts from now on."""
    folder = rig.folder / "class"
    put(folder)
    command("mount", "--bind", str(folder), "/sys/class")
    yield folder
    # Or its next look would start hpcd-gpu again, to outlast the test by minutes.
    service.stop()
    command("systemctl", "stop", "hpcd-gpu.service")
    command("umount", "--lazy", "/sys/class")


def test_it_starts_only_for_a_gpu_and_outlasts_a_restart(rig, service, classes, cgroup):
    service.configure("measure_interval = 500ms")
    service.start()
    pid = rig.workload("gate", user=user("alice"), cgroup=cgroup).pid
    service.call("job.start", job="6", cgroup=cgroup.name)
    assert "no GPU" in service.call("job.stop", job="6")["unmeasured"]["gpu"]
    assert helper_pid() == 0

    add_amd(classes, 0, gpu_busy_percent=40)
    put(classes / f"kfd/kfd/proc/{pid}", vram_5000=GIB)
    service.call("job.start", job="7", cgroup=cgroup.name, allocated_gpus="0")
    until(helper_pid, "hpcd-gpu to start")
    helper = helper_pid()
    service.restart()

    def measured():
        return [gpu for gpu in service.call("job.show", job="7").get("gpus", []) if gpu["use"]]

    (gpu,) = until(measured, "the GPU's figures")
    assert (gpu["use"], gpu["memory_bytes"], gpu["shared"]) == (pytest.approx(0.4), GIB, False)
    assert helper_pid() == helper
    status = Path(f"/proc/{helper}/status").read_text()
    assert "CapEff:\t0000000000000000" in status and "Seccomp:\t2" in status
    assert Path(f"/proc/{helper}").stat().st_uid not in (0, user("hpcd").uid)
