"""The metrics endpoint as a server: where it listens, and what it bears from its callers."""

import http.client
import os
import resource
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from harness import MS, until
from harness.metrics import REQUEST, Endpoint, Page, fetch

pytestmark = pytest.mark.needs("metrics")

DROPPED = "hpcd_metrics_dropped_connections_total"
LAST_FAMILY = b"\nhpcd_job_start_time_seconds{"
ESTABLISHED, LISTENING = "01", "0A"


@pytest.fixture
def endpoint():
    return Endpoint()


@pytest.fixture
def keep():
    """Closes what it is given when the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


def tcp_sockets(daemon, state):
    """The local address and the unsent bytes of each that the daemon has in that state."""
    own = set(daemon.descriptors().values())
    tables = Path("/proc/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return [
        (row[1], int(row[4].split(":")[0], 16))
        for row in rows
        if row[3] == state and f"socket:[{row[9]}]" in own
    ]


def has_library(daemon):
    return "libmicrohttpd" in Path(f"/proc/{daemon.process.pid}/maps").read_text()


def read_to_end(connection):
    data = b""
    with suppress(ConnectionResetError):
        while more := connection.recv(1 << 20):
            data += more
    return data


def read_page(connection):
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return Page(reply.read())


def test_it_is_off_until_a_reload_says_so_and_then_on_loopback(rig, endpoint, keep):
    daemon, moved = rig.daemon(), Endpoint()
    before = daemon.descriptors()
    assert (tcp_sockets(daemon, LISTENING), has_library(daemon)) == ([], False)
    assert "metrics" not in daemon.status()

    assert f"http://127.0.0.1:{endpoint.port}/metrics" in daemon.reload(endpoint.config)
    assert tcp_sockets(daemon, LISTENING) == [(f"0100007F:{endpoint.port:04X}", 0)]
    assert f":{endpoint.port}/metrics, without jobs" in daemon.ctl("status").out
    connection = keep(endpoint.connect(REQUEST))
    assert read_page(connection).value("hpcd_jobs") == 0
    daemon.reload(endpoint.config + "metrics_timeout = 1m\n")
    connection.sendall(REQUEST)
    assert read_page(connection).value("hpcd_jobs") == 0

    daemon.reload(moved.config)
    assert read_to_end(connection) == b""
    assert tcp_sockets(daemon, LISTENING) == [(f"0100007F:{moved.port:04X}", 0)]
    assert moved.scrape().value("hpcd_jobs") == 0
    daemon.reload("")
    daemon.settle(before)
    assert not has_library(daemon)


def test_a_port_that_is_taken_stops_no_counting_and_is_tried_again(rig, endpoint):
    with socket.create_server(("127.0.0.1", endpoint.port)):
        daemon = rig.daemon(endpoint.config)
        for said in (daemon.process.err, daemon.ctl("status").out):
            assert "already in use; stop what listens there, or change metrics_listen" in said
    until(lambda: "listen" in daemon.status()["metrics"], "the port to be had")
    assert endpoint.scrape().value("hpcd_watches") == 0


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("metrics_listen = :9100", "not a numeric address and a port"),
        ("metrics_listen = node1:9100", "not a numeric address and a port"),
        ("metrics_listen = 127.0.0.1", "not a numeric address and a port"),
        ("metrics_listen = ::1:9100", "[::1]:14723"),
        ("metrics_listen = 65536", "from 1 to 65535"),
        ("metrics_job_labels = user, my-key", "'my-key' cannot name a label"),
        ("metrics_job_labels = user, user", "twice"),
        ("metrics_job_labels = a b c d e f g h i", "may be 8 labels"),
    ],
)
def test_a_bad_setting_is_refused_with_its_line(rig, line, words):
    (rig.folder / "hpcd.conf").write_text(f"\n{line}\n")
    said = rig.run(rig.binaries.hpcd, "--config", "hpcd.conf", "--check-config", status=1).err
    assert f"hpcd.conf:2: {line.split()[0]}" in said
    assert words in said


def test_other_requests_are_refused(rig, endpoint, keep):
    rig.daemon(endpoint.config)
    port = endpoint.port
    assert fetch(port, "/metrics", "HEAD") == (200, b"")
    assert fetch(port, "/<script>") == (404, b"hpcd answers only GET /metrics, with no body\n")
    assert fetch(port, "/metrics", "POST")[0] == 405
    for request, status in (
        (REQUEST[:-2] + b"Content-Length: 1000000000\r\n\r\n", b"400"),
        (REQUEST[:-2] + b"Transfer-Encoding: chunked\r\n\r\n", b"400"),
        (REQUEST[:-2] + b"X: " + b"x" * 40_000, b"431"),
    ):
        assert read_to_end(keep(endpoint.connect(request))).split()[1] == status
    assert b"hpcd_" not in read_to_end(keep(endpoint.connect(bytes(range(256)) + b"\r\n\r\n")))
    old = read_to_end(keep(endpoint.connect(b"GET /metrics?x=1 HTTP/1.0\r\n\r\n")))
    assert Page(old.partition(b"\r\n\r\n")[2]).value("hpcd_jobs") == 0


def test_a_request_that_trickles_in_is_cut_off(rig, endpoint, keep):
    daemon = rig.daemon(endpoint.config + "metrics_timeout = 300ms\n")
    silent, slow = keep(endpoint.connect()), keep(endpoint.connect(REQUEST[:-2] + b"X: "))

    def trickle():
        try:
            slow.send(b"x")
        except ConnectionError:
            return True
        return False

    until(trickle, "the slow caller to be cut off")
    assert read_to_end(silent) == b""
    daemon.reload(endpoint.config)
    assert endpoint.scrape().value(DROPPED) == 2


def test_idle_callers_give_way_to_a_scrape(rig, endpoint, keep):
    daemon = rig.daemon(endpoint.config + "metrics_timeout = 10m\n")
    for _ in range(60):
        keep(endpoint.connect())
    assert endpoint.scrape().value(DROPPED) == 61 - 16
    until(lambda: len(tcp_sockets(daemon, ESTABLISHED)) == 15, "the others to be closed")


def test_a_caller_waits_out_a_lack_of_descriptors(rig, endpoint, keep):
    daemon = rig.daemon(endpoint.config)
    pid = daemon.process.pid
    watch = daemon.watch(pid=os.getpid(), events="task-clock", interval_ns=20 * MS, samples=15)
    daemon.status()
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    before = daemon.status()
    connection = keep(endpoint.connect(REQUEST))
    watch.end()
    after = daemon.status()
    spent = after["cost"]["cpu_ns"] - before["cost"]["cpu_ns"]
    assert spent < (after["uptime_ns"] - before["uptime_ns"]) / 4 + 50 * MS, "it spins"
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert read_page(connection).value("hpcd_jobs") == 0


@pytest.mark.needs("cgroup2")
def test_stalled_scrapers_hold_up_no_tick_and_no_other_scraper(rig, endpoint, keep):
    config = endpoint.with_jobs + "metrics_job_labels = a b c d e f g h\n"
    daemon = rig.daemon(config + "metrics_timeout = 10m\n")
    # Each job takes 40 KB of the page, which is then more than the kernel buffers.
    jobs = int(Path("/proc/sys/net/ipv4/tcp_wmem").read_text().split()[2]) // 40_000 + 25
    for job in range(jobs):
        daemon.jobs.start(
            str(job), rig.subtree / "absent", labels=dict.fromkeys("abcdefgh", "\x01" * 1024)
        )

    def stall():
        connection = keep(endpoint.connect(REQUEST))
        assert connection.recv(2000, socket.MSG_PEEK | socket.MSG_WAITALL)
        return connection

    def backlogs():
        return sum(unsent > 0 for _, unsent in tcp_sockets(daemon, ESTABLISHED))

    stalled = [stall() for _ in range(4)]
    until(lambda: backlogs() == 4, "the replies to back up")
    watch = daemon.watch(pid=os.getpid(), events="task-clock", interval_ns=10 * MS, samples=30)
    stream = watch.end()
    assert (len(stream.samples), stream.gaps) == (30, [])
    assert backlogs() == 4

    # A fifth takes the place of the first, whose page is cut short in a way that shows.
    daemon.jobs.start("late", rig.subtree / "absent")
    assert fetch(endpoint.port, "/metrics")[1].count(LAST_FAMILY) == jobs + 1
    assert not read_to_end(stalled[0]).endswith(b"\r\n0\r\n\r\n")
    with http.client.HTTPResponse(stalled[1]) as reply:
        reply.begin()
        assert reply.read().count(LAST_FAMILY) == jobs

    daemon.reload(config + "metrics_timeout = 300ms\n")
    keep(endpoint.connect(REQUEST)).recv(1)
    until(lambda: len(tcp_sockets(daemon, ESTABLISHED)) == 3, "the newest to run out of time")
