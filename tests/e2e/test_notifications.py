"""A JSON-RPC notification gets no reply, even if it fails. A line that is no request gets one."""

import json


def send(client, params):
    note = {"jsonrpc": "2.0", "method": "status", "params": params}
    client.socket.sendall(json.dumps(note).encode() + b"\n")


def test_a_notification_with_parameters_by_position_is_not_answered(daemon):
    client = daemon.connect()
    send(client, [1])
    client.socket.sendall(b'{"jsonrpc":"2.0","id":"next","method":"status"}\n')
    assert client.receive()["id"] == "next"


def test_parameters_that_json_rpc_forbids_are_answered(daemon):
    client = daemon.connect()
    send(client, "text")
    reply = client.receive()
    assert reply["id"] is None and "params" in reply["error"]["message"]
