"""The installed library and the real unit, where the kernel lets users count nothing."""

import errno
from pathlib import Path

import pytest
from harness import parse_lines, until
from harness.library import PROGRAM, counts
from service import command, ctl, user

STEPS = "events faults begin work touch 1000 end work open faults 0 mark touch 2000 since"


@pytest.mark.engines("perf")
def test_a_user_gets_region_times_by_default_and_counters_by_policy(service, rig):
    assert Path("/proc/sys/kernel/perf_event_paranoid").read_text() == "3\n"

    def run():
        options = ("-e", "task-clock", "-f", "json")
        process = ctl(rig, "run", *options, "--", PROGRAM, *STEPS.split(), user=user("alice"))
        (region,) = parse_lines(process.err)[-1]["regions"]
        assert (region["region"], region["calls"]) == ("work", 1)
        assert region["wall_ns"] > 0 and region["cpu_ns"] > 0
        return process.records, region

    service.start()
    lines, region = run()
    assert "totals" not in region
    for refusal in lines[:2]:
        assert refusal["errno"] == errno.EACCES
        assert "perf_event_paranoid is 3" in refusal["error"]
        assert "user_counters = yes" in refusal["error"]

    service.configure("user_counters = yes")
    command("systemctl", "reload", "hpcd.service")
    lines, region = until(lambda: "events" in (found := run())[0][0] and found, "the new policy")
    assert lines[0]["daemon"]
    assert 2000 <= counts(lines, "faults")[0] < 2020
    assert 1000 <= region["totals"]["faults"] < 1020
