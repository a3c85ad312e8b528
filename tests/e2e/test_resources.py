"""What people see of memory, I/O, programs, GPUs, network and energy."""

import csv
import json
import re
import socket
import threading

import pytest
from harness import SECOND, host
from harness.cluster import Reporter, job_stream, names, usage, write_log

GIB = 1 << 30
UNITS = {"ns": "ns", "bytes": "bytes", "uj": "uJ"}
LEVELS = ("memory.needed_bytes", "memory.limit_bytes", "memory.swap_bytes", "fan.speed")


@pytest.fixture
def report(rig):
    return Reporter(rig)


def prose(text):
    return " ".join(text.split())


def measured(values, node="n1", **more):
    """A minute of a job, in which each sum grows evenly and each level stands still."""
    descriptors = [
        {"name": name, "unit": UNITS.get(name.rpartition("_")[2], "count"), "title": name.upper()}
        | ({"kind": "level", "by_node": True} if name in LEVELS else {"kind": "sum"})
        for name in values
    ]
    totals = {"measurements": descriptors, "measured": values, "measured_ns": 60 * SECOND}
    header, *samples, summary = job_stream(node, **totals, **more)
    known = {name: value for name, value in values.items() if value is not None}
    part = {name: value if name in LEVELS else value // 6 for name, value in known.items()}
    looked = [sample | {"measured_ns": 10 * SECOND, "measured": part} for sample in samples]
    return [header | {"measurements": descriptors}, *looked, summary]


def program(name, seconds, memory=None):
    counts = {"read_bytes": 1024, "write_bytes": 0, "processes": 1, "threads": 2}
    return {"name": name, "cpu_ns": seconds * SECOND, "memory_bytes": memory, **counts}


def forms(rig, report, stream):
    """The report's text and page, and the summary's table."""
    page = re.sub(r"<[^>]*>", " ", report("--html", "-", stream).out).replace("&#39;", "'")
    log = write_log(rig.new_path("log"), stream)
    table = rig.run(rig.binaries.hpcctl, "filter", "-f", "table", log).out
    return prose(report(stream).out), prose(page), prose(table)


@pytest.mark.parametrize("gone", [False, True])
def test_a_reading_is_stale_only_if_its_cgroup_went_unread(report, gone):
    """The counters have a tenth more, as they do when a hypervisor takes that much."""
    read = {"usage": usage(216 * SECOND) | {"cpu_ns": 240 * SECOND, "exact": False}}
    marks = {"measured_at_least": ["cpu.user_ns"]} if gone else {}
    found = report.json(measured({"cpu.user_ns": 216 * SECOND}, **read, **marks))
    assert ("contention" in names(found, "unchecked")) == gone


EVERYTHING = {
    "memory.needed_bytes": GIB,
    "memory.limit_bytes": 4 * GIB,
    "memory.swap_bytes": 5 << 20,
    "memory.oom_kills": 2,
    "memory.limit_ooms": 1,
    "io.read_bytes": 6 * GIB,
    "io.read_calls": 1200,
    "io.write_bytes": 0,
    "io.write_calls": 0,
    "io.storage_read_bytes": 3 * GIB,
    "io.storage_write_bytes": 0,
    "io.blocked_ns": 30 * SECOND,
    "gpu.busy_ns": 30 * SECOND,
    "gpu.given_ns": 120 * SECOND,
    "gpu.energy_uj": 9000 * 10**6,
    "network.infiniband_received_bytes": 3 * GIB,
    "network.infiniband_sent_bytes": 6 * GIB,
    "network.alone_ns": 30 * SECOND,
    "energy.cpu_uj": 6000 * 10**6,
    "fan.speed": 1234,
}


def test_each_figure_says_how_it_is_known(rig, report):
    gpus = [
        {"uuid": "a", "name": "H100", "index": 0, "used": True, "use": 0.5, "power_w": 100},
        {"uuid": "b", "name": "H100", "index": 1, "used": False, "use": 0, "power_w": 50},
    ]
    stream = measured(
        EVERYTHING,
        gpus=gpus,
        measured_at_least=["io.read_bytes"],
        measured_estimates=["energy.cpu_uj", "io.blocked_ns"],
    )
    phrases = [
        "Memory 1.00 GiB needed, 25% of its limit of 4.00 GiB; with cache, 3.00 GiB at its peak; "
        "5.00 MiB in swap; 2 OOM kills, at the limit",
        "I/O read at least 6.00 GiB in 1,200 calls; wrote nothing",
        "Storage read 3.00 GiB; wrote nothing; threads were blocked for ~30.0 s in all",
        "GPUs 2, of which 1 never used; busy 25% of the time",
        "InfiniBand 3.00 GiB in, 6.00 GiB out (the node's, in the 50% of the time that the job",
        "Energy CPUs ~6.00 kJ, apportioned; GPUs 9.00 kJ, measured",
        "Other FAN.SPEED: 1,234 at its highest",
    ]
    text, page, table = forms(rig, report, stream)
    for form in (text, page, table):
        assert [phrase for phrase in phrases if phrase not in form] == [], form
    assert "0 H100 50% 100 W 1 H100 0% 50.0 W unused" in text
    (row,) = csv.DictReader(report("-f", "csv", stream).out.splitlines())
    assert {name: int(row[name]) for name in EVERYTHING} == EVERYTHING
    assert row["inexact"] == ">=io.read_bytes ~io.blocked_ns ~energy.cpu_uj"


def test_charts_are_in_order_and_in_units_and_none_is_trivial(report):
    values = {"fan.speed": 7, "io.write_bytes": 600, "io.read_bytes": 600 << 20}
    values |= {"io.storage_read_bytes": 606 << 20}
    values |= {"memory.limit_bytes": 4 * GIB, "memory.needed_bytes": GIB}
    page = report("--html", "-", measured(values)).out
    assert re.findall(r"<figcaption><b>(.*?)</b> ?(.*?)<span>peak (.*?) at", page)[1:5] == [
        ("MEMORY.NEEDED_BYTES", "(dashed: limit)", "1.00 GiB"),
        ("IO.READ_BYTES", "a second", "10.0 MiB"),
        ("FAN.SPEED", "", "7"),
        ("Instructions per cycle", "", "2"),
    ]
    assert '<div class="scale"><span>4.00 GiB</span><span>2.00 GiB</span>' in page


def test_what_is_unknown_has_its_reason_and_no_gpu_is_no_complaint(rig, report):
    reasons = {"memory": "why 1", "io": "why 2", "energy": "why 3", "gpu": "why 4", "fan": "why 5"}
    stream = measured({"cpu.user_ns": SECOND, "fan.speed": None}, unmeasured=reasons)
    text, page, table = forms(rig, report, stream)
    for form in (text, page, table):
        assert "Memory need not measured: why 1" in form and "I/O not measured: why 2" in form
        assert "why 4" not in form
    assert "Not measured: energy (why 3); FAN.SPEED (why 5)." in text
    assert "why 3" not in table
    assert report.json(stream)["io"]["unknown"]["read_bytes"] == "why 2"


def test_programs_and_io_add_up_over_nodes_in_a_bounded_table(report):
    def node(n):
        own = [program(f"own{n}-{i}", 1) for i in range(10)]
        programs = [program("solver", 100, n * GIB), *own, program(None, 2)]
        return measured({"io.read_bytes": 6}, f"n{n}", programs=programs, programs_sampled=n == 3)

    found = report.json(*map(node, range(1, 6)))
    first, *_, others = found["programs"]
    assert first == program("solver", 500, 5 * GIB) | {
        "read_bytes": 5120,
        "processes": 5,
        "threads": 10,
    }
    assert (len(found["programs"]), others["name"], found["programs_sampled"]) == (33, None, True)
    assert sum(item["cpu_ns"] for item in found["programs"]) == 5 * 112 * SECOND
    assert (found["io"]["read_bytes"], found["io"]["write_bytes"]) == (30, None)
    assert report.json(job_stream())["programs"] is None


def test_names_stay_text(rig, report):
    name = "<i>\x1b[2J\n%s"
    programs = [program(name, 3), program("b", 1)]
    gpus = [{"uuid": "a", "name": name, "use": 1}]
    values = {"=a." + name: 6, "memory.needed_bytes": None}
    stream = measured(values, programs=programs, gpus=gpus, unmeasured={"memory": name})
    text, _, table = forms(rig, report, stream)
    page, sheet = report("--html", "-", stream).out, report("-f", "csv", stream).out
    assert "\x1b" not in text + table + page + sheet and "<i>\\" not in page and ",=a" not in sheet
    assert r"Programs <i>\x1b[2J\x0a%s 75% of the CPU time, b 25%" in table


def test_a_command_gets_one_block_with_its_name_and_none_of_its_arguments(rig, daemon):
    command = ["--", "/bin/sh", "-c", "echo own >&2; exit 3", "secret"]
    own, ending, *_ = daemon.ctl("run", *command, status=3).err.splitlines()
    assert own == "own"
    assert re.fullmatch(r"sh \(pid \d+\) exited after .*, with status 3", ending)
    assert "secret" not in daemon.ctl("run", "-f", "json", *command, status=3).err
    assert "secret" not in daemon.ctl("run", "-fjson", "-o-", "--", "x secret", status=127).out


def test_a_commands_block_has_its_time_memory_and_io(daemon):
    command = ["dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=3", "status=none"]
    block = daemon.ctl("run", "--", *command).err
    assert re.search(r"^CPU time .* user, .* system$", block, re.M), block
    assert re.search(r"^Memory .* needed.*; its largest process had .* MiB resident", block, re.M)
    assert re.search(r"^I/O +read 192 MiB in \d+ calls; wrote 192 MiB in 3 calls$", block, re.M)


def as_process(stream):
    of_jobs = ("job", "labels", "usage")
    return [{k: v for k, v in r.items() if k not in of_jobs} | {"pid": 5} for r in stream]


@pytest.mark.parametrize("kills", [0, 1])
def test_a_commands_block_has_the_findings_of_its_report(rig, report, kills):
    values = {"memory.needed_bytes": GIB, "memory.oom_kills": kills}
    header, *_, summary = as_process(measured(values, end="exited"))
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(path := rig.new_path("scripted")))
    server.listen()

    def serve():
        with server, server.accept()[0] as connection, connection.makefile("rw") as stream:
            reply = {"id": json.loads(stream.readline())["id"], "result": {}}
            for message in (reply, *({"method": "record", "params": r} for r in (header, summary))):
                print(json.dumps({"jsonrpc": "2.0", **message}), file=stream, flush=True)
            stream.read()

    threading.Thread(target=serve, daemon=True).start()
    block = prose(rig.run(rig.binaries.hpcctl, "--socket", path, "run", "true").err)
    found = report.json([header, summary])["findings"]
    assert len(found) == block.count("! ") == kills
    assert all(f"! {f['title']}. {f['evidence']} Next: {f['next']}" in block for f in found)
    assert "Not checked" not in block


def saved_run(rig, daemon, *wrapper):
    log = rig.new_path("run.jsonl")
    run = [rig.binaries.hpcctl, "--socket", daemon.socket, "run", "-fjson", "-o", log, "true"]
    rig.run(*wrapper, *run)
    return log


def test_a_command_is_given_the_cpus_of_its_affinity(rig, daemon, report):
    cpus = host.online_cpus()
    free = report.json(saved_run(rig, daemon))
    assert (free["command"], free["exit_status"]) == ("true", 0)
    assert (free["cpu"]["given"], free["cpu"]["assumed"]) == (len(cpus), True)
    bound = report.json(saved_run(rig, daemon, "taskset", "-c", cpus[0]))["cpu"]
    assert (bound["given"], bound["assumed"]) == (1, len(cpus) == 1)
    rank = report.json(saved_run(rig, daemon, "env", "PMI_RANK=1", "taskset", "-c", cpus[0]))
    assert rank["cpu"]["assumed"]


@pytest.mark.parametrize(
    ("busy", "confined", "idle_s", "verdict"),
    [
        (1, False, 180, "unchecked"),  # serial, on a login node
        (1, True, 180, "findings"),
        (1, True, 0, "unchecked"),  # other work had the rest
        (0.3, False, 200, "findings"),
        (0.3, False, 0, "unchecked"),
    ],
)
def test_a_command_is_blamed_only_for_its_own_idle_cpus(report, busy, confined, idle_s, verdict):
    facts = {"confined": confined, "idle_cpu_ns": idle_s * SECOND, "cpu_totals": []}
    stream = job_stream(busy=lambda _, cpu: busy * (cpu == 0), **facts)
    assert "idle-cpus" in names(report.json(as_process(stream)), verdict)
