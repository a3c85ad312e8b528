"""JSON-RPC on the socket: framing, order, notifications, and the two ways a client can leave."""

import json
import os
import socket
import time

from harness import MS, until

STATUS = b'{"jsonrpc":"2.0","id":"x","method":"status"}'


def test_ids_come_back_as_they_were_sent(daemon):
    client = daemon.connect()
    for sent in (0, -5, 2**53 + 1, 1.5, "", 'é"\\', None):
        request = {"jsonrpc": "2.0", "id": sent, "method": "status"}
        client.socket.sendall(json.dumps(request).encode() + b"\n")
        reply = client.reply()
        assert (reply["id"], reply["result"]["pid"]) == (sent, daemon.process.pid)


def test_a_message_a_byte_at_a_time_holds_up_nobody(daemon):
    client = daemon.connect()
    for byte in STATUS.replace(b'"x"', '"é"'.encode()) + b"\n":
        client.socket.sendall(bytes([byte]))
        assert daemon.status()["connections"] == 2
    assert client.reply()["id"] == "é"


def test_blank_lines_crlf_and_a_missing_last_newline_are_accepted(daemon):
    client = daemon.connect()
    client.socket.sendall(b"\n \r\n" + STATUS + b"\r\n\n" + STATUS)
    client.socket.shutdown(socket.SHUT_WR)
    assert "result" in client.reply()
    assert "result" in client.reply()
    assert client.receive() is None


def test_pipelined_requests_are_answered_in_order(rig, daemon):
    pid, client = rig.workload("gate").pid, daemon.connect()
    calls = [
        ("watch.start", {"pid": pid, "interval_ns": MS}),
        ("status", {}),
        ("no.such", {}),
        ("watch.start", {"pid": pid, "events": "cycles:z"}),
        ("watch.list", {}),
    ] * 10
    with daemon.frozen():
        ids = [client.send(method, **params) for method, params in calls]
    replies = [client.reply() for _ in calls]
    assert [reply["id"] for reply in replies] == ids
    assert ["result" in reply for reply in replies] == [True, True, False, False, True] * 10
    assert [reply["result"]["watches"] for reply in replies[1::5]] == list(range(1, 11))


def test_a_client_that_reads_no_replies_loses_none(rig):
    daemon = rig.daemon("subscriber_queue = 4K")
    client = daemon.connect()
    client.socket.sendall((STATUS + b"\n") * 2000)
    client.socket.shutdown(socket.SHUT_WR)
    assert daemon.status()["connections"] == 2
    assert sum("result" in reply for reply in iter(client.receive, None)) == 2000


def test_the_reply_comes_before_the_header(rig, daemon):
    client = daemon.connect()
    client.send("watch.start", pid=rig.workload("gate").pid)
    reply, header = client.receive(), client.receive()["params"]
    assert (header["type"], header["seq"], header["format"]) == ("header", 0, 1)
    assert (header["watch"], header["host"]) == (reply["result"]["watch"], socket.gethostname())
    assert abs(header["time_us"] / 1e6 - time.time()) < 600


def test_notifications_are_carried_out_and_never_answered(rig, daemon):
    client, pid = daemon.connect(), rig.workload("gate").pid
    for method, params in [
        ("status", {}),
        ("no.such", {}),
        ("watch.stop", {"watch": 1}),
        ("watch.start", {"pid": pid, "detach": True}),
    ]:
        note = {"jsonrpc": "2.0", "method": method, "params": params}
        client.socket.sendall(json.dumps(note).encode() + b"\n")
    assert [item["pid"] for item in client.call("watch.list")["watches"]] == [pid]


def test_a_half_close_is_no_cancel(rig, daemon, hit):
    workload = rig.workload("gate", "hits=12")
    watch = daemon.watch(pid=workload.pid, events=hit, interval_ns=MS)
    watch.client.socket.shutdown(socket.SHUT_WR)
    watch.take(20)
    workload.finish()
    stream = watch.end()
    assert (stream.totals, stream.summary["end"]) == ({hit: 12}, "exited")
    assert watch.client.receive() is None


def test_a_hang_up_cancels_unless_the_watch_is_detached(rig, daemon):
    pid, client = rig.workload("gate").pid, daemon.connect()
    held, detached = client.watch(pid=pid, interval_ns=0), client.detach(pid=pid)
    onlooker = daemon.connect().subscribe(held.id)
    client.socket.shutdown(socket.SHUT_WR)
    assert len(daemon.watches()) == 2
    client.close()
    assert onlooker.end().summary["end"] == "hangup"
    assert list(daemon.watches()) == [detached]


def test_a_hang_up_in_the_middle_of_a_start_leaves_nothing(rig, daemon):
    pid = rig.workload("tree=1").pid
    before = daemon.descriptors()
    for _ in range(20):
        client = daemon.connect()
        client.send("watch.start", pid=pid)
        client.close()
    daemon.connect().watch(pid=pid).client.close()
    until(lambda: daemon.status()["connections"] == 1, "the connections to go")
    assert daemon.watches() == {}
    daemon.settle(before)


def test_descriptors_sent_with_a_request_are_not_kept(daemon):
    client = daemon.connect()
    client.call("status")
    daemon.wait_until_saved()
    before = daemon.descriptors()
    with open(os.devnull) as file:
        socket.send_fds(client.socket, [STATUS + b"\n"], [file.fileno()] * 20)
    assert "result" in client.reply()
    assert daemon.descriptors() == before


def test_null_stands_for_a_parameter_left_out(rig, daemon):
    pid = rig.workload("gate").pid
    watch = daemon.watch(pid=pid, cgroup=None, events=None, interval_ns=None, cpus=None)
    assert (watch.header["pid"], watch.header["interval_ns"]) == (pid, 1000 * MS)
