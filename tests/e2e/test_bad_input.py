"""Bad requests and exhausted resources get a named error, leak nothing and disturb nobody."""

import json
import os
import resource

import pytest
from harness import MS, SECOND, until

REQUEST_MAX = 64 * 1024


@pytest.fixture
def pid(rig):
    return rig.workload("gate").pid


@pytest.fixture
def client(rig, daemon, hit):
    """A connection to misuse, beside a watch that must count on as if nothing had happened."""
    workload = rig.workload("gate", "hits=60", "gate", "hits=7", "gate")
    bystander = daemon.watch(pid=workload.pid, events=hit, interval_ns=20 * MS)
    workload.advance()
    client = daemon.connect()
    sources, before = client.call("status")["sources"], daemon.descriptors()
    yield client
    assert [item["watch"] for item in client.call("watch.list")["watches"]] == [bystander.id]
    # A fast watch lets go of its counters once its thread has been joined.
    until(lambda: daemon.status()["sources"] == sources, "the other sources to go")
    daemon.settle(before)
    workload.advance()
    stream = bystander.stop()
    assert (stream.totals, stream.summary["complete"]) == ({hit: 67}, True)


def answer(client, line):
    client.socket.sendall(line + b"\n")
    error = client.reply()["error"]
    assert error["message"]
    return error["code"], error["data"]["name"]


def test_broken_json(client):
    for line in [
        b"status",
        b"{",
        b'{"jsonrpc":"2.0","id":1,"method":"status"} trailing',
        b'{"jsonrpc":"2.0","id":1,"id":2,"method":"status"}',
        b'{"jsonrpc":"2.0","id":1,"method":"\xff\xfe"}',
        b'{"jsonrpc":"2.0","id":1,"method":"status\\u0000"}',
        b'{"jsonrpc":"2.0","id":99999999999999999999999,"method":"status"}',
        b"\x00\x01\x02",
        b"[" * 60000,
    ]:
        assert answer(client, line) == (-32700, "parse-error"), line[:80]


def test_json_that_is_no_request(client):
    good = {"jsonrpc": "2.0", "id": 1, "method": "status"}
    changes = [{"jsonrpc": "1.0"}, {"jsonrpc": 2}, {"method": 5}, {"id": []}, {"id": True}]
    for value in [None, 5, "status", [], [good], {}, *(good | change for change in changes)]:
        assert answer(client, json.dumps(value).encode()) == (-32600, "invalid-request"), value
    assert answer(client, json.dumps(good | {"params": [1]}).encode()) == (-32602, "invalid-params")


def test_unknown_methods_parameters_and_watches(client, pid):
    error = client.refused("watch.strat")
    assert (error.code, error.name) == (-32601, "unknown-method")
    assert "watch.start" in error.message
    error = client.refused("watch.start", pid=pid, interval_n=1)
    assert (error.name, "interval_ns" in error.message) == ("invalid-params", True)
    assert client.refused("é" * 5000).name == "unknown-method"
    for method in ("watch.stop", "watch.subscribe", "watch.unsubscribe"):
        assert client.refused(method).name == "invalid-params"
        for watch in ("", "nothing", "%s%n" * 1000):
            assert client.refused(method, watch=watch).name == "no-such-watch"


def test_wrong_types_name_the_parameter(client, pid):
    wrong = {
        "pid": ["1", 1.0, -1, True, [1]],
        "cgroup": [1, ["/"]],
        "system": [1, "true"],
        "events": [1, [], ["cs", 1], [["cs"]], {}],
        "interval_ns": ["1s", 1e9, -1],
        "samples": ["1", -1],
        "mode": [1],
        "cpus": [0, [0]],
        "per_cpu": [0],
        "detach": ["no"],
    }
    for name, values in wrong.items():
        for value in values:
            error = client.refused("watch.start", **{"pid": pid, name: value})
            assert (error.name, name in error.message) == ("invalid-params", True), (value, error)


def test_values_that_make_no_sense(client, pid):
    for params in [
        {},
        {"system": False},
        {"pid": pid, "system": True},
        {"pid": pid, "cgroup": "/"},
        {"pid": 0},
        {"pid": 2**31},
        {"pid": 2**32 + pid},
        {"pid": pid, "mode": "both"},
        {"pid": pid, "interval_ns": 0, "samples": 1},
        {"system": True, "from_exec": True},
        *({"pid": pid, "cpus": cpus} for cpus in ("", "x", "1-0", "-1", "0,,1", "8191", "8192")),
    ]:
        assert client.refused("watch.start", **params).name == "invalid-params", params


def test_dead_pids_and_threads(rig, client):
    reaped = rig.run(rig.binaries.workload).pid
    zombie = rig.workload("gate")
    zombie.release()
    os.waitid(os.P_PID, zombie.pid, os.WEXITED | os.WNOWAIT)
    for pid in (reaped, zombie.pid, 2**31 - 1):
        assert client.refused("watch.start", pid=pid).name == "no-such-process"

    leader = rig.workload("tree=1").pid
    thread = next(int(tid) for tid in os.listdir(f"/proc/{leader}/task") if int(tid) != leader)
    error = client.refused("watch.start", pid=thread)
    assert (error.name, f"its process, {leader}" in error.message) == ("no-such-process", True)


def test_the_limit_on_a_line(client):
    request = b'{"jsonrpc":"2.0","id":1,"method":"status"}'
    client.socket.sendall(request.ljust(REQUEST_MAX) + b"\n")
    assert "result" in client.reply()
    for size in (REQUEST_MAX + 1, 64 * REQUEST_MAX):
        assert answer(client, request.ljust(size)) == (-32600, "too-large")


def test_the_limits_on_an_interval(client, pid):
    for interval, beyond in ((50_000, -1), (86_400 * SECOND, 1)):
        assert client.watch(pid=pid, interval_ns=interval).stop().header["interval_ns"] == interval
        error = client.refused("watch.start", pid=pid, interval_ns=interval + beyond)
        assert (error.name, "50us" in error.message) == ("invalid-params", True), error


def test_the_limits_on_events(client, pid):
    longest = "faults:".ljust(255, "u")
    stems = ("faults", "page-faults", "task-clock")
    many = [f"{stem}:{'u' * n}{':u' * m}" for n in range(1, 20) for m in range(9) for stem in stems]
    for limit, at, beyond in [
        ("255", longest, longest + "u"),
        ("512", many[:512], many[:513]),
        ("16384", "faults".ljust(16384), "faults".ljust(16385)),
    ]:
        assert None not in client.watch(pid=pid, events=at).stop().totals.values()
        error = client.refused("watch.start", pid=pid, events=beyond)
        assert (error.name, limit in error.message) == ("bad-event", True), error


def test_the_limit_on_a_pattern(client):
    assert client.call("events.list", pattern="x" * 255) == {"events": []}
    assert client.refused("events.list", pattern="x" * 256).name == "invalid-params"


@pytest.mark.needs("breakpoints")
def test_a_list_that_fails_half_way_registers_nothing(rig, client):
    events = ["faults", *(f"mem:{0x10000 + 8 * i:#x}:w" for i in range(20))]
    error = client.refused("watch.start", pid=rig.workload("tree=1").pid, events=events)
    assert (error.name, "debug register" in error.message) == ("no-resources", True), error


def leave_free(daemon, n):
    """Lower the daemon's soft limit until n descriptors are left."""
    used = daemon.lasting_descriptors()
    free = [fd for fd in range(len(used) + n + 1) if fd not in used]
    _, hard = resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE)
    return resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (free[n], hard))


@pytest.mark.parametrize("kind", ["pid", "cgroup"])
def test_descriptors_that_run_out_at_any_point_of_a_start(rig, daemon, client, kind):
    target = {kind: rig.workload("tree=1").pid if kind == "pid" else rig.cgroup("job").name}
    before = daemon.descriptors()
    for free in range(10_000):
        limits = leave_free(daemon, free)
        client.send("watch.start", **target, events="faults,task-clock", interval_ns=0)
        reply = client.reply()
        resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, limits)
        if "result" in reply:
            break
        assert reply["error"]["data"]["name"] == "no-resources", (free, reply)
        assert "ulimit -n" in reply["error"]["message"]
        daemon.settle(before)
    assert free >= 2
    summary = client.call("watch.stop", **reply["result"])
    assert (summary["totals"]["faults"], summary["complete"]) == (0, True)


def test_no_descriptor_left_for_a_connection(daemon, client):
    limits = leave_free(daemon, 0)
    for _ in range(3):
        refused = daemon.connect()
        assert refused.reply()["error"]["data"]["name"] == "no-resources"
        assert refused.receive() is None
    assert "Too many open files" in daemon.ctl("status", status=1).err
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, limits)
    assert daemon.ctl("status", "-f", "json").records[0]["watches"] == 1
    until(lambda: daemon.status()["connections"] == 3, "hpcctl's connection to go")
