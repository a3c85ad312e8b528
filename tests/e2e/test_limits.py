"""Inputs at the limits in docs/reference/limits.md are taken, and those past them refused by name.

The limits of a request's line, of events and of quotas are in test_bad_input.py and test_quotas.py.
"""

import json
import re

import pytest
from harness import until
from harness.state import padded_line


@pytest.fixture
def check(rig):
    """Returns what --check-config has against a configuration, and a file of sets."""
    (rig.folder / "sets").mkdir()

    def check(status, config="", sets=""):
        (rig.folder / "sets" / "site.sets").write_text(sets)
        (rig.folder / "hpcd.conf").write_text(f"sets_dir = {rig.folder / 'sets'}\n{config}")
        options = ("--config", rig.folder / "hpcd.conf", "--check-config")
        return rig.run(rig.binaries.hpcd, *options, status=status).err

    return check


def path_of(size):
    return ("/" + "d" * 199) * (size // 200) + "/".ljust(size % 200, "d") * (size % 200 > 0)


@pytest.mark.parametrize(
    ("most", "line"),
    [
        (107, lambda n: f"socket = {path_of(n)}"),
        (3800, lambda n: f"log_dir = {path_of(n)}"),
        (3800, lambda n: f"state_dir = {path_of(n)}"),
        (4000, lambda n: f"job_cgroups = {path_of(3800)}/{'j' * (n - 3801)}"),
        (32, lambda n: f"job_cgroups = {'/a' * n}"),
        (64, lambda n: f"job_cgroups = {' '.join(f'a{i}/job_%j' for i in range(n))}"),
    ],
)
def test_the_configuration(check, most, line):
    check(0, line(most))
    assert re.search(rf"hpcd.conf:2: .*\b{most}\b", check(1, line(most + 1)))


@pytest.mark.parametrize(
    ("most", "text", "complaint"),
    [
        (2**20, lambda n: "#" * n, "1 MiB"),
        (127, lambda n: f"[{'s' * n}]\nevent e = cs\n", "up to 126 letters"),
        (
            64,
            lambda n: "[s]\nevent e = cs\n" + "".join(f"metric m{i} = e\n" for i in range(n)),
            "64",
        ),
    ],
)
def test_a_file_of_sets(check, most, text, complaint):
    check(0, sets=text(most))
    assert complaint in check(1, sets=text(most + 1))


def test_the_number_of_sets(check):
    def sets(n):
        return "".join(f"[s{i}]\nevent e = cs\n" for i in range(n))

    # The shipped ones count too, and a set is refused where the next begins.
    line = int(re.search(r"site.sets:(\d+): .*4096 sets", check(1, sets=sets(4097)))[1])
    room = (line - 1) // 2 - 1
    assert 3900 < room < 4096
    check(0, sets=sets(room))
    assert "4096 sets" in check(1, sets=sets(room + 1))


def test_the_depth_of_a_request(daemon):
    def answer(depth):
        value = "[" * (depth - 2) + "]" * (depth - 2)
        line = f'{{"jsonrpc":"2.0","id":1,"method":"status","params":{{"deep":{value}}}}}\n'
        daemon.control.socket.sendall(line.encode())
        return daemon.control.reply()["error"]

    assert "unknown parameter" in answer(2048)["message"]
    error = answer(2049)
    assert (error["data"]["name"], "depth" in error["message"]) == ("parse-error", True)


def test_a_list_of_cpus_that_fills_a_request(rig, daemon):
    pid = rig.workload("gate").pid
    assert daemon.watch(pid=pid, cpus=",".join("0" * 30000)).header["cpus"] == "0"
    error = daemon.control.refused("watch.start", pid=pid, cpus=",".join(["0-8191"] * 9000))
    assert "is not online" in error.message


@pytest.mark.needs("cgroup2")
def test_a_cgroups_path_and_a_jobs_alias(rig, daemon):
    cgroup = rig.cgroup("a")
    longest = cgroup.name.ljust(4000, "/")
    assert daemon.watch(cgroup=longest).header["cgroup"] == cgroup.name
    assert "4000 bytes" in daemon.control.refused("watch.start", cgroup=longest + "/").message

    params = {"job": "7", "cgroup": f"{cgroup.name}/%j"}
    assert "255 bytes" in daemon.control.refused("job.start", alias="a" * 256, **params).message
    assert daemon.control.call("job.start", alias="a" * 255, **params)["job"] == "7"


def test_a_command_line_that_is_too_long_for_a_request(daemon):
    assert "knows no job" in daemon.ctl("job", "show", "j" * 65000, status=1).err
    for size in (65536, 130_000):
        assert "65536 bytes" in daemon.ctl("job", "show", "j" * size, status=1).err


def test_a_file_of_thresholds(rig):
    def show(size, status):
        (rig.folder / "thresholds").write_text("#" * size)
        options = ("--show-thresholds", "--thresholds", rig.folder / "thresholds")
        return rig.run(rig.binaries.hpcctl, "report", *options, status=status)

    assert "=" in show(65536, 0).out
    assert "64 KiB" in show(65537, 1).err


@pytest.mark.parametrize(
    ("most", "field"),
    [
        (64, lambda n, _: "[" * (n - 1) + "]" * (n - 1)),
        (16 << 20, lambda n, rest: '"' + "a" * (n - rest - 2) + '"'),
    ],
)
def test_a_line_of_a_log(rig, daemon, most, field):
    stream = daemon.watch(pid=rig.workload("gate").pid, events="cs", interval_ns=0)
    stream.stop()
    header, sample, summary = (json.dumps(record) for record in stream.records)

    def complaint(n):
        line = sample[:-1] + ',"more":%s}'
        line %= field(n, len(line) - 2)
        (rig.folder / "log").write_text(f"{header}\n{line}\n{summary}\n")
        return rig.run(rig.binaries.hpcctl, "filter", "-f", "csv", rig.folder / "log").err

    assert complaint(most) == ""
    assert "log, line 2: " in complaint(most + 1)


@pytest.mark.needs("cgroup2")
def test_a_line_of_the_state(rig, daemon):
    daemon.jobs.start("7", rig.subtree / "job")
    daemon.stop()
    first, rest = daemon.state_file.read_bytes().split(b"\n", 1)
    # Nothing but its length is wrong with it.
    with daemon.state_file.open("wb") as state:
        state.writelines([first, b"\n", padded_line(b'{"type":"wide"', 28), rest])
    daemon.start()
    assert "state.jsonl:2: passed over 1 damaged line" in daemon.process.err
    assert list(daemon.jobs.running()) == ["7"]
    daemon.wait_until_saved()
    assert daemon.state_file.stat().st_size < 2**20


@pytest.mark.needs("cgroup2")
@pytest.mark.engines
def test_the_name_of_a_cgroup_that_is_to_be_discovered(rig):
    """Cut short, these would all be one job."""
    top = rig.cgroup("top")
    daemon = rig.daemon(f"job_discovery = yes\njob_cgroups = {top.name}/*")
    for name in ("j" * 256, "j" * 1000, "j" * 255):
        (top / name).make()
    until(daemon.jobs.running, "a job")
    assert list(daemon.jobs.running()) == ["j" * 255]
    assert daemon.jobs.stop("j" * 255)["cgroups"] == [(top / ("j" * 255)).name]
