"""hpcctl selftest on the kernel's Arm driver, where QEMU counts instructions and cycles exactly."""

import pytest

pytestmark = pytest.mark.needs("exact-guest")

TARGETS = ["instructions/pid", "instructions/cgroup-perf", "instructions/cgroup-bpf"]


def test_the_emulated_pmu_passes_what_it_has_and_skips_the_rest(daemon):
    chosen = [*TARGETS, "instructions/user-mode", "cycles/chain", "tlb/loads"]
    (report,) = daemon.ctl("selftest", "-f", "json", *chosen).records
    found = {result["check"]: result for result in report["checks"]}
    verdicts = {check: result["verdict"] for check, result in found.items()}
    assert verdicts == dict.fromkeys(chosen, "pass") | {"tlb/loads": "skipped"}, found
    for check in TARGETS:
        assert found[check]["measured"] >= found[check]["expected"] == 100_000_000
    assert report["node"]["cpu"] == "ARM-41-D0C" and report["failed"] == []
