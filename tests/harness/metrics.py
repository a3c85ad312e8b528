"""The metrics endpoint as a scraper sees it, and a Prometheus of the test's own."""

from __future__ import annotations

import http.client
import json
import re
import shutil
import socket
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from .wait import PATIENCE_S, until

if TYPE_CHECKING:
    from .rig import Rig

SHIPPED = Path(__file__).resolve().parents[2] / "etc" / "prometheus"
REQUEST = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"

_LABEL = r'(\w+)="((?:[^"\\\x00-\x1f\x7f-\x9f]|\\[\\"n])*)"'
_SAMPLE = re.compile(rf"(?P<name>\w+)(?P<labels>\{{{_LABEL}(?:,{_LABEL})*\}})? (?P<value>\S+)")
_held: list[socket.socket] = []


def measurement_series(descriptor: dict[str, Any]) -> tuple[str, int]:
    """The name of a job's series, and by how much its value is less than a record's."""
    name, divisor = "hpcd_job_" + descriptor["name"].replace(".", "_"), 1
    for ending, base, factor in (("_ns", "_seconds", 10**9), ("_uj", "_joules", 10**6)):
        if name.endswith(ending):
            name, divisor = name.removesuffix(ending) + base, factor
    return name + ("_total" if descriptor["kind"] == "sum" else ""), divisor


def free_port() -> int:
    """One on loopback that refuses connections until a server listens there.

    It stays bound, so the kernel gives it to nobody else. The server needs SO_REUSEADDR.
    """
    holder = socket.socket()
    _held.append(holder)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return int(holder.getsockname()[1])


def fetch(port: int, path: str, method: str = "GET", **options: Any) -> tuple[int, bytes]:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
        connection.request(method, path, **options)
        reply = connection.getresponse()
        return reply.status, reply.read()


class Page:
    """It insists on UTF-8 with no control character, whole families, and no series twice."""

    def __init__(self, body: bytes) -> None:
        self.body = body
        self.samples: list[tuple[str, dict[str, str], Decimal]] = []
        *lines, last = body.decode().split("\n")
        assert last == ""
        families: list[str] = []
        for line in lines:
            if line.startswith("# TYPE "):
                families.append(line.split()[2])
            elif not line.startswith("# HELP "):
                match = _SAMPLE.fullmatch(line)
                assert match, line
                assert match["name"] == families[-1]
                pairs = re.findall(_LABEL, match["labels"] or "")
                labels = {key: json.loads(f'"{text}"') for key, text in pairs}
                assert len(labels) == len(pairs)
                self.samples.append((match["name"], labels, Decimal(match["value"])))
        assert len(set(families)) == len(families)
        series = {(name, *sorted(labels.items())) for name, labels, _ in self.samples}
        assert len(series) == len(self.samples)

    def select(self, name: str, **wanted: str) -> list[tuple[dict[str, str], Decimal]]:
        return [
            (labels, value)
            for found, labels, value in self.samples
            if found == name and wanted.items() <= labels.items()
        ]

    def value(self, name: str, **wanted: str) -> Decimal | None:
        """Of the one series that matches, if there is one."""
        found = self.select(name, **wanted)
        assert len(found) <= 1, found
        return found[0][1] if found else None


class Endpoint:
    """A port, and the lines of hpcd.conf that serve metrics there."""

    def __init__(self) -> None:
        self.port = free_port()
        self.config = f"metrics = yes\nmetrics_listen = {self.port}\n"
        self.with_jobs = self.config + "metrics_jobs = yes\n"

    def scrape(self) -> Page:
        status, body = fetch(self.port, "/metrics")
        assert status == 200
        return Page(body)

    def wait_for(self, name: str, value: float | None, **labels: str) -> Page:
        """Return the first page on which the series has the value, or for None, is absent."""

        def probe() -> Page | None:
            page = self.scrape()
            return page if page.value(name, **labels) == value else None

        return until(probe, f"{name}{labels} to be {value}")

    def connect(self, data: bytes = b"") -> socket.socket:
        """With a small window, so that a reply which is not read soon stalls."""
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        connection.settimeout(PATIENCE_S)
        connection.connect(("127.0.0.1", self.port))
        connection.sendall(data)
        return connection


class Prometheus:
    """The shipped configuration, with other nodes and shorter intervals."""

    def __init__(self, rig: Rig, endpoints: list[Endpoint]) -> None:
        folder = rig.new_path("prometheus")
        shutil.copytree(SHIPPED, folder, copy_function=shutil.copyfile)
        config, nodes = folder / "prometheus.yml", folder / "hpcd-nodes.yml"
        config.write_text(config.read_text().replace("_interval: 30s", "_interval: 500ms"))
        targets = [f"127.0.0.1:{endpoint.port}" for endpoint in endpoints]
        nodes.write_text(json.dumps([{"targets": targets, "labels": {"cluster": "main"}}]))
        self._port = free_port()
        self._process = rig.spawn(
            "prometheus",
            f"--config.file={config}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address=127.0.0.1:{self._port}",
        )

    def get(self, what: str, **params: str) -> Any:
        self._process.wait_for("Server is ready", stderr=True)
        status, body = fetch(self._port, f"/api/v1/{what}?{urlencode(params)}")
        assert status == 200, body
        return json.loads(body)["data"]

    def values(self, query: str) -> list[float]:
        return sorted(float(item["value"][1]) for item in self.get("query", query=query)["result"])

    def wait_for(self, query: str, *values: float) -> None:
        until(lambda: self.values(query) == sorted(values), f"{query} to give {values}")
