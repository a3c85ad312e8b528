"""Every verb as a table, JSON and CSV; terminals; and names that try to be more than text."""

import csv
import fcntl
import io
import os
import re
import select
import struct
import termios

import pytest
from harness import MS, host, until

HOSTILE = ['say "hi", it\'s', "\x1b[31mred\x07\r\t\x9b", "=1+1;@x", "日本語 é", "back\\u0041%s%n"]


def rows(text):
    table = list(csv.reader(io.StringIO(text, newline=""), strict=True))
    assert {len(row) for row in table} == {len(table[0])}
    return [{title: row[i] for i, title in enumerate(table[0])} for row in table[1:]]


def on_terminal(daemon, columns, *args):
    """Return the lines that hpcctl draws on a terminal of this width."""
    master, slave = os.openpty()
    try:
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        ctl = daemon.spawn_ctl(*args, stdout=slave)
        drawn = bytearray()

        def drained():
            while select.select([master], [], [], 0)[0]:
                drawn.extend(os.read(master, 65536))
            return drawn.endswith(b"\0")

        until(lambda: drained() or ctl.status is not None, "hpcctl to exit")
        os.write(slave, b"\0")
        until(drained, "the terminal to pass everything on")
    finally:
        os.close(master)
        os.close(slave)
    assert ctl.status == 0, ctl
    return drawn[:-1].decode().splitlines()


def test_a_run_as_a_table(rig, daemon, hit):
    options = ["-e", f"{hit},task-clock", "-I", "5ms"]
    table = daemon.ctl("run", *options, rig.binaries.workload, "hits=12000", "trickle=345").err
    assert re.search(r"^counting pid \d+ on .*, every 5ms", table, re.MULTILINE)
    assert re.search(rf"time +{hit} +task-clock\n +s +/s +CPUs\n", table)
    assert re.search(r"^ +\d+\.\d{3} +[\d.]+ ?[kM]? +\d+\.\d{3}$", table, re.MULTILINE)
    assert re.search(rf" 12,345 +{hit} +[\d.]+ ?[kM]? /s\n", table)
    assert re.search(r"[\d.]+ [mu]?s +task-clock +[\d.]+ CPUs\n", table)
    assert "hpcd spent" in table


def test_a_run_as_csv(rig, daemon, hit):
    options = ["-f", "csv", "-o", "-", "-e", hit, "-I", "2ms", "--per-cpu"]
    sheet = rows(daemon.ctl("run", *options, rig.binaries.workload, "trickle=30").out)
    *samples, summary = (row for row in sheet if row["type"] != "measured")
    assert {row["type"] for row in samples} == {"sample"}
    assert {int(row["cpu"]) for row in samples} == set(host.online_cpus())
    assert sum(int(row[hit]) for row in samples) == int(summary[hit]) == 30
    assert (summary["type"], summary["cpu"], summary["reason"]) == ("summary", "", "exited")


@pytest.mark.needs("no-pmu")
def test_what_is_unavailable_is_said_once_and_never_shown_as_zero(rig, daemon):
    watch = ["watch", "--pid", rig.workload("gate").pid, "-I", "1ms", "-n", 3]
    table = daemon.ctl(*watch)
    assert (table.out + table.err).count("cycles") == 1
    assert "no hardware PMU" in table.out
    sheet = daemon.ctl(*watch, "-f", "csv")
    assert [row["cycles"] for row in rows(sheet.out) if row["type"] != "measured"] == [""] * 4
    assert sheet.err.count("no hardware PMU") == 1


def test_detach_list_and_stop(rig, daemon, hit):
    workload = rig.workload("gate", "hits=1500", "gate")
    detach = ["watch", "--pid", workload.pid, "-e", f"{hit},faults", "-I", "2s", "--detach"]
    assert "no watch" in daemon.ctl("list").err
    assert daemon.ctl("list", "-f", "json").out == ""
    assert rows(daemon.ctl("list", "-f", "csv").out) == []
    first = daemon.ctl(*detach, "-f", "json").records[0]["watch"]
    second = rows(daemon.ctl(*detach, "-f", "csv").out)[0]["watch"]
    workload.advance()

    titles, line, _ = daemon.ctl("list").out.splitlines()
    assert titles.split()[:2] == ["WATCH", "TARGET"]
    assert re.fullmatch(rf"{first} +pid {workload.pid} +\d+ +2s .* yes +{hit},faults", line)
    listed = rows(daemon.ctl("list", "-f", "csv").out)
    assert [row["watch"] for row in listed] == [first, second]
    assert listed[0]["target"] == f"pid:{workload.pid}"
    assert (listed[0]["events"], listed[0]["interval_ns"]) == (f"{hit},faults", "2000000000")

    assert re.search(rf" 1,500 +{hit} ", daemon.ctl("stop", first).out)
    (summary,) = rows(daemon.ctl("stop", second, "-f", "csv").out)
    assert (summary[hit], summary["reason"]) == ("1500", "stopped")


def test_status(rig, daemon):
    daemon.watch(pid=rig.workload("gate").pid)
    (status,) = daemon.ctl("status", "-f", "json").records
    assert (status["watches"], status["sources"], status["pmu"]) == (1, 1, host.meets("pmu"))
    assert status["cost"]["cpu_ns"] > 0 < status["cost"]["resident_bytes"]
    (row,) = rows(daemon.ctl("status", "-f", "csv").out)
    assert (row["pid"], row["watches"]) == (str(daemon.process.pid), "1")
    assert int(row["cpu_ns"]) >= status["cost"]["cpu_ns"]
    table = daemon.ctl("status").out
    assert f"pid {daemon.process.pid}" in table
    assert re.search(r"^ *watches:? +1$", table, re.MULTILINE)


def test_events(daemon):
    assert re.search(r"^task-clock +software +\S", daemon.ctl("events").out, re.MULTILINE)
    listed = daemon.ctl("events", "-f", "json", "*-FAULTS").records
    assert {"page-faults", "minor-faults"} <= {event["name"] for event in listed}
    sheet = rows(daemon.ctl("events", "-f", "csv", "*-faults").out)
    assert [row["name"] for row in sheet] == [event["name"] for event in listed]
    (cycles,) = daemon.ctl("events", "-f", "json", "instruction[s]").records
    assert ("unavailable" in cycles) != host.meets("pmu")
    assert "no event matches" in daemon.ctl("events", "zzzzzz", status=1).err


@pytest.mark.parametrize("columns", [40, 60, 80, 200])
def test_tables_fit_the_terminal(rig, daemon, columns):
    events = "task-clock,cpu-clock,page-faults,minor-faults,major-faults,alignment-faults,cycles"
    watch = ["watch", "--pid", rig.workload("gate").pid, "-e", events, "-I", "1ms"]
    daemon.ctl(*watch, "--detach")
    for args in ([*watch, "-n", 2], [*watch, "-n", 2, "--per-cpu"], ["events", "faults"]):
        lines = on_terminal(daemon, columns, *args)
        assert [line for line in lines if len(line) > columns] == []
        assert "alignment" in "".join(lines)
    if columns >= 80:
        for verb in ("list", "status"):
            assert max(map(len, on_terminal(daemon, columns, verb))) <= columns


def is_plain(text):
    return not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\udc80-\udcff]", text)


def test_hostile_cgroup_names_stay_text(rig, daemon):
    for name in HOSTILE:
        cgroup = rig.cgroup(name)
        watch = ["watch", "--cgroup", cgroup.name, "-e", "cs", "-I", "1ms", "-n", 1]
        assert daemon.ctl(*watch, "-f", "json").stream().summary["cgroup"] == cgroup.name
        logged = daemon.control.detach(cgroup=cgroup.name, interval_ns=MS, samples=1)
        assert daemon.logged_stream(logged).summary["cgroup"] == cgroup.name
        daemon.control.detach(cgroup=cgroup.name, events="cs")

        shown = re.sub(r"[\x00-\x1f\x9b]", lambda m: f"\\x{ord(m[0]):02x}", cgroup.name)
        table = daemon.ctl(*watch).out
        assert is_plain(table)
        assert table.count(shown) == 2
        targets = [row["target"] for row in rows(daemon.ctl(*watch, "-f", "csv").out)]
        assert targets == [f"cgroup:{shown}"] * 2
        refusal = daemon.ctl("watch", "--cgroup", f"{cgroup.name}/absent", status=1).err
        assert is_plain(refusal)
        assert shown in refusal

    table, sheet = daemon.ctl("list").out, daemon.ctl("list", "-f", "csv").out
    assert is_plain(table + sheet)
    assert len(table.splitlines()) - 1 == len(rows(sheet)) == len(HOSTILE)
    assert not any(cell.startswith(tuple("=+-@")) for row in rows(sheet) for cell in row.values())


def test_a_name_that_is_not_utf8_is_refused_in_plain_text(daemon):
    said = daemon.ctl("watch", "--cgroup", os.fsdecode(b"/caf\xe9"), status=2).err
    assert "UTF-8" in said
    assert is_plain(said + daemon.ctl(os.fsdecode(b"\xff\x1b[2J"), status=2).err)
