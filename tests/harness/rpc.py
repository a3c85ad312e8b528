"""A JSON-RPC client that shares no code with the product. It reads only when asked to."""

from __future__ import annotations

import json
import os
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .process import User
from .records import Record, Stream, check_stream
from .wait import PATIENCE_S


class RpcError(Exception):
    def __init__(self, error: Record) -> None:
        self.code: int = error["code"]
        self.name: str = error["data"]["name"]
        self.message: str = error["message"]
        super().__init__(f"{self.name}: {self.message}")


@contextmanager
def _acting_as(user: User | None) -> Iterator[None]:
    if user is None:
        yield
        return
    gid, groups = os.getegid(), os.getgroups()
    try:
        os.setgroups(user.groups)
        os.setegid(user.gid)
        os.seteuid(user.uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(gid)
        os.setgroups(groups)


class Client:
    def __init__(self, path: Path | socket.socket, user: User | None = None) -> None:
        """In place of a path, it takes a socket that somebody has connected."""
        self.socket = socket.socket(socket.AF_UNIX) if isinstance(path, Path) else path
        self.records: defaultdict[str, list[Record]] = defaultdict(list)
        """What has been read so far, by watch."""
        self._last_id = 0
        # The kernel notes the credentials at connect().
        if isinstance(path, Path):
            with _acting_as(user):
                self.socket.connect(str(path))
        self.socket.settimeout(PATIENCE_S)
        self._input = self.socket.makefile("rb")

    def close(self) -> None:
        self._input.close()
        self.socket.close()

    def send(self, method: str, **params: Any) -> int:
        """Send a request, and return its id."""
        self._last_id += 1
        request = {"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": params}
        self.socket.sendall(json.dumps(request).encode() + b"\n")
        return self._last_id

    def receive(self) -> Record | None:
        """The next message, or None once the daemon has closed. Records are also filed."""
        line = self._input.readline()
        if not line:
            return None
        message: Record = json.loads(line.decode())
        assert message["jsonrpc"] == "2.0" and line.endswith(b"\n"), line
        if message.get("method") == "record":
            assert "id" not in message, message
            self.records[message["params"]["watch"]].append(message["params"])
        return message

    def messages(self, what: str) -> Iterator[Record]:
        """Messages until the deadline, which fails the test as the end of input does."""
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            message = self.receive()
            assert message, f"hpcd closed the connection before {what}"
            yield message
        raise AssertionError(f"waited in vain for {what}")

    def reply(self) -> Record:
        """The next message that is not a notification."""
        return next(message for message in self.messages("a reply") if "method" not in message)

    def call(self, method: str, **params: Any) -> Record:
        """Return the result, or raise RpcError."""
        sent = self.send(method, **params)
        reply = self.reply()
        assert reply["id"] == sent, reply
        if "error" in reply:
            raise RpcError(reply["error"])
        result: Record = reply["result"]
        return result

    def refused(self, method: str, **params: Any) -> RpcError:
        """Make a call that must fail."""
        try:
            result = self.call(method, **params)
        except RpcError as error:
            return error
        raise AssertionError(f"{method} {str(params)[:300]} was accepted: {result}")

    def watch(self, **params: Any) -> Watch:
        """Start a watch, and wait until it counts."""
        return Watch(self, self.call("watch.start", **params)["watch"])

    def detach(self, **params: Any) -> str:
        """Start a watch that writes to the log, and return its id."""
        return str(self.call("watch.start", detach=True, **params)["watch"])

    def subscribe(self, watch: str) -> Watch:
        return Watch(self, self.call("watch.subscribe", watch=watch)["watch"])


class Watch:
    """One subscription of a client, from its header on."""

    def __init__(self, client: Client, watch: str) -> None:
        self.client = client
        self.id = watch
        self.records = client.records[watch]
        self.header = self.wait_for(lambda _: True, "a header")

    def wait_for(self, wanted: Callable[[Record], object], what: str, start: int = 0) -> Record:
        """The first wanted record from an index on, reading more as needed."""
        messages = self.client.messages(what)
        while True:
            for record in self.records[start:]:
                if wanted(record):
                    return record
                assert record["type"] != "summary", f"the watch ended before {what}: {record}"
            start = max(start, len(self.records))
            next(messages)

    def wait_for_total(self, event: str, n: int) -> None:
        """Read until the event's counts add up to n or more."""
        total = self.header.get("totals", {}).get(event) or 0

        def reached(record: Record) -> bool:
            nonlocal total
            total += record.get("counts", {}).get(event) or 0
            return bool(total >= n)

        self.wait_for(reached, f"{n} of {event}")

    def take(self, n: int = 1) -> list[Record]:
        """Read n samples beyond those read already."""
        return [
            self.wait_for(lambda record: record["type"] == "sample", "a sample", len(self.records))
            for _ in range(n)
        ]

    def end(self) -> Stream:
        """Wait for the summary, and check the whole stream."""
        self.wait_for(lambda record: record["type"] == "summary", "a summary")
        return check_stream(self.records)

    def stop(self) -> Stream:
        summary = self.client.call("watch.stop", watch=self.id)
        stream = self.end()
        assert stream.summary == summary, f"the reply {summary} differs from {stream.summary}"
        return stream
