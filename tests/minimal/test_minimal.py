"""A build with every --without-* option. ".ci/run minimal" makes one, and runs these."""

import re

import pytest


def test_it_links_the_four_required_libraries_alone(rig):
    binaries = (rig.binaries.hpcd, rig.binaries.hpcctl)
    needed = re.findall(r"NEEDED.*\[(lib\w+)\.so", rig.run("readelf", "-d", *binaries).out)
    assert set(needed) - {"libm"} == {"libc", "libsystemd", "libpfm", "libjansson"}


def test_asking_for_bpf_fails_with_the_cause_and_the_remedies(rig):
    daemon = rig.daemon(start=False, engine="bpf")
    said = rig.run(*daemon.argv, status=1).err
    for words in ("built without BPF", "libbpf-dev", "--engine auto"):
        assert words in said


@pytest.mark.needs("cgroup2")
def test_auto_falls_back_and_says_why(rig, cgroup, hit):
    daemon = rig.daemon(engine="auto")
    status = daemon.status()
    assert status["engine"] == "perf"
    assert "built without BPF" in status["engine_reason"]
    daemon.jobs.start("7", cgroup, events=hit)
    daemon.jobs.work(cgroup, 1234)
    summary = daemon.jobs.stop("7")
    assert (summary["engine"], summary["totals"]) == ("perf", {hit: 1234})


def test_usage_says_what_it_lacks(rig):
    said = rig.run(rig.binaries.hpcctl, "usage", "--archive", rig.folder, status=1).err
    assert "built without SQLite; install libsqlite3-dev" in said
