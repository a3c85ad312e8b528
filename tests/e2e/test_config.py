"""hpcd.conf as people save it, and the daemon's own command line."""

import os
import re
import signal
import socket

import pytest
from harness import ALICE, MS

PLAIN = "node_watch = yes\nnode_interval = 250ms\nnode_events = faults,cs\n"

SAVED_AS = {
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "bom": "\ufeff" + PLAIN,
    "no last newline": PLAIN.rstrip(),
    "comments": "# café\n\n; x = y\n" + PLAIN.replace("\n", "  # why not\n"),
    "spaces": "\t node_watch=yes \nnode_interval\t=\t250 ms\n  node_events =  faults , cs\t\n",
    "no-break spaces": PLAIN.replace(" ", "\u00a0"),
    "case": "Node_Watch = YES\nNODE-INTERVAL = 0.25s\nnode_events = faults,cs\n",
    "quotes": 'node_watch = \'on\'\nnode_interval = "250ms"\nnode_events = "faults, cs" # x\n',
    "continued": "node_watch = true\nnode_interval = 250ms\nnode_events = faults,\\\r\n   cs\n",
}


def check(rig, contents, status):
    path = rig.folder / "hpcd.conf"
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return rig.run(rig.binaries.hpcd, "--config", path, "--check-config", status=status)


@pytest.mark.needs("system")
def test_however_it_is_saved_it_reads_the_same(rig):
    daemon = rig.daemon()
    for style, text in SAVED_AS.items():
        assert "not reloaded" not in daemon.reload(text), style
        node = daemon.node_watch()
        assert node["interval_ns"] == 250 * MS, style
        assert [event["name"] for event in node["events"]] == ["faults", "cs"], style
        daemon.reload("")
        assert daemon.watches() == {}


@pytest.mark.needs("system")
def test_a_list_of_a_thousand_characters_is_read_whole(rig):
    names = [f"page-faults:{'u' * n}" for n in range(1, 40)] + ["cs"]
    assert len(",".join(names)) > 1000
    daemon = rig.daemon(f"node_watch = yes\nnode_events = {','.join(names)}\n")
    assert [event["name"] for event in daemon.node_watch()["events"]] == names


def test_a_fault_is_named_with_its_line(rig):
    for line, advice in {
        "node_intervall = 1s": "node_interval",
        "node_interval 1s": "key = value",
        "[node]": "no sections",
        "node_interval = 10": "unit",
        "node_interval = 1,5s": "unit",
        "node_interval = 99us": "100us",
        "node_interval =": "node_interval",
        "node_per_cpu = maybe": "yes or no",
        "node_watch = no": "line 2",
        "node_events = cs,cycels": "cycles",
        "job_events =": "the list is empty",
        'node_events = "cs': "quotes",
        "log_keep_size = -1G": "size",
        "log_rotate_size = 1K": "between",
        "log_keep_size = 99999999999999999999G": "log_keep_size",
        "user_max_watches = 1,000": "plain digits",
        "user_targets = pid, everything": "pid, cgroup, system or job",
        "socket = /" + "x" * 107: "107",
        "engine = steam": "auto, perf or bpf",
        "a\0b = c": "NUL",
    }.items():
        result = check(rig, f"\ufeff# one\r\nnode_watch = yes\r\n\r\n{line}\r\n# five\r\n", 1)
        assert f"{rig.folder}/hpcd.conf:4: " in result.err, line
        assert advice in result.err, line
        assert result.out == ""


def test_files_that_are_no_configuration(rig):
    assert re.search(r":1: .*UTF-8", check(rig, PLAIN.encode("utf-16"), 1).err)
    assert "valid" in check(rig, "#" * 2**20, 0).out
    assert "1 MiB" in check(rig, "#" * (2**20 + 1), 1).err
    for path in (rig.folder / "absent.conf", rig.folder):
        result = rig.run(rig.binaries.hpcd, "--config", path, "--check-config", status=1)
        assert f"cannot read {path}" in result.err


@pytest.mark.needs("no-system-daemon")
def test_a_check_makes_nothing(rig):
    made = rig.folder / "made"
    paths = f"socket = {made}/s\nlog_dir = {made}/log\nstate_dir = {made}/state\n"
    assert "valid" in check(rig, PLAIN + paths, 0).out
    assert not made.exists()


def drop_ins(config, files):
    folder = config.with_name(f"{config.name}.d")
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.needs("system")
def test_drop_ins_override_in_order_and_leftovers_are_not_read(rig):
    daemon = rig.daemon(PLAIN, start=False)
    leftovers = ("z.conf~", ".z.conf.swp", ".#z.conf", "._z.conf", "#z.conf#", "z.conf.rpmnew")
    leftovers += ("z.conf.dpkg-old", "z.conf.bak", "README")
    files = {"9-last.conf": "\ufeffnode_interval = 3s\r\n", "10-first.conf": "node_interval = 2s"}
    folder = drop_ins(daemon.config, files | dict.fromkeys(leftovers, "nonsense"))
    (folder / "masked.conf").symlink_to("/dev/null")
    daemon.start()
    assert daemon.node_watch()["interval_ns"] == 3000 * MS
    assert [event["name"] for event in daemon.node_watch()["events"]] == ["faults", "cs"]

    (folder / "9-last.conf").unlink()
    assert "not reloaded" not in daemon.reload(PLAIN)
    assert daemon.node_watch()["interval_ns"] == 2000 * MS
    (folder / "10-first.conf").write_text("node_interval = 4s\nbogus = 1\n")
    assert f"{folder}/10-first.conf:2: unknown key" in daemon.reload(PLAIN)
    assert daemon.node_watch()["interval_ns"] == 2000 * MS


def test_a_fault_in_a_drop_in_is_named_with_its_file(rig):
    for text, said in {
        "\nnode_interval = 10": "a.conf:2: node_interval",
        "engine = auto\nengine = perf": "a.conf:2: engine was already set on line 1",
        "\n\nnode_events = cs,cycels": "a.conf:3: node_events",
        "\nnode_events = {cs": "a.conf:2: node_events",
    }.items():
        folder = drop_ins(rig.folder / "hpcd.conf", {"a.conf": text, "b.conf": "log_delay = 2s"})
        assert f"{folder}/{said}" in check(rig, PLAIN, 1).err

    (folder / "a.conf").unlink()
    for make, remove in ((os.mkfifo, os.unlink), (os.mkdir, os.rmdir)):
        make(folder / "a.conf")
        assert f"{folder}/a.conf" in check(rig, "", 1).err
        remove(folder / "a.conf")
    drop_ins(rig.folder / "hpcd.conf", {f"{n}.conf": "" for n in range(255)})
    assert "valid" in check(rig, "", 0).out
    (folder / "one-more.conf").touch()
    assert "may have 256" in check(rig, "", 1).err


def test_the_hosts_name_in_a_path(rig):
    daemon = rig.daemon(start=False)
    daemon.config.write_text(f"log_dir = {rig.folder}/%H/100%/%h%%j.%H\n")
    at = daemon.argv.index("--log-dir")
    del daemon.argv[at : at + 2]
    daemon.start()
    host = socket.gethostname()
    assert daemon.status()["log"]["dir"] == f"{rig.folder}/{host}/100%/%h%%j.{host}"


def test_a_bad_file_stops_the_start(rig):
    daemon = rig.daemon("\nbogus = 1\n", start=False)
    assert f"{daemon.config}:2: unknown key" in rig.run(*daemon.argv, status=1).err
    assert not daemon.socket.exists()


def test_flags_override_the_file(rig):
    unused = rig.folder / "unused"
    daemon = rig.daemon(f"socket = {unused}/s\nlog_dir = {unused}/log\nstate_dir = {unused}/state")
    assert daemon.status()["log"]["dir"] == str(daemon.log_dir)
    assert not unused.exists()


def test_usage(rig):
    daemon = rig.daemon(start=False)
    assert "--check-config" in rig.run(*daemon.argv, "--help").out
    assert re.fullmatch(r"hpcd \d\S*\n", rig.run(*daemon.argv, "--version").out)
    for wrong in (["--bogus"], ["stray"], ["--engine", "steam"], ["--socket"]):
        result = rig.run(*daemon.argv, *wrong, status=2)
        assert result.err and not result.out


def test_a_second_daemon_takes_neither_the_socket_nor_the_log(rig, daemon):
    second = rig.daemon(start=False)
    assert "another daemon" in rig.run(*second.argv, "--socket", daemon.socket, status=1).err
    assert "another hpcd" in rig.run(*second.argv, "--log-dir", daemon.log_dir, status=1).err
    assert daemon.connect().call("status")["pid"] == daemon.process.pid


def test_a_stale_socket_is_replaced_and_a_file_is_not(rig, daemon):
    daemon.restart(signal.SIGKILL)
    assert daemon.status()["pid"] == daemon.process.pid
    daemon.stop()
    assert not daemon.socket.exists()

    daemon.socket.write_text("precious")
    assert "not a socket" in rig.run(*daemon.argv, status=1).err
    assert daemon.socket.read_text() == "precious"


def test_a_user_who_cannot_make_the_socket_is_told_what_to_do(rig):
    daemon = rig.daemon(start=False)
    daemon.config.chmod(0o644)
    assert "--socket" in rig.run(*daemon.argv, user=ALICE, status=1).err


@pytest.mark.needs("system", "no-pmu")
def test_a_check_fails_where_no_event_can_be_counted(rig):
    assert "node_events: none" in check(rig, "node_watch = yes\nnode_events = cycles", 1).err
