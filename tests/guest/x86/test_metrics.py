"""The metrics endpoint behind the installed service's sandbox."""

import shutil
from pathlib import Path

import pytest
from harness.metrics import Endpoint
from service import command

SOCKET_UNIT = "hpcd-metrics.socket"
DROP_IN = Path(f"/run/systemd/system/{SOCKET_UNIT}.d/test.conf")


def new_address():
    endpoint = Endpoint()
    DROP_IN.write_text(f"[Socket]\nListenStream=\nListenStream=127.0.0.1:{endpoint.port}\n")
    return endpoint


@pytest.fixture
def endpoint(service):
    DROP_IN.parent.mkdir()
    yield new_address()
    service.stop()
    shutil.rmtree(DROP_IN.parent)
    command("systemctl", "disable", SOCKET_UNIT)


@pytest.mark.engines("perf")
def test_the_socket_unit_serves_metrics_and_turning_it_on_loses_no_count(service, endpoint, cgroup):
    service.configure(endpoint.with_jobs)
    service.start()
    assert f"systemctl enable {SOCKET_UNIT}" in service.call("status")["metrics"]["error"]
    service.call("job.start", job="7", cgroup=cgroup.name)

    command("systemctl", "enable", SOCKET_UNIT)
    service.restart()
    assert endpoint.scrape().value("hpcd_job_complete", jobid="7") == 1
    moved = new_address()
    command("systemctl", "daemon-reload")
    service.restart()
    assert moved.scrape().value("hpcd_job_complete", jobid="7") == 1
    network = Path(f"/proc/{service.pid()}/ns/net")
    assert network.readlink() != Path("/proc/self/ns/net").readlink()
