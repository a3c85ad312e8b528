"""hpcctl top on a real terminal, with real jobs."""

import os
import re
import signal

import pytest
from harness import until
from harness.terminal import PROMPT, Terminal

pytestmark = pytest.mark.needs("cgroup2", "ncurses")

TOP = ("hpcctl", "top", "-I", "100ms")
COLOR = re.compile(r"\x1b\[(\d+;)*3[0-8][;m]")


@pytest.fixture
def terminal(rig, daemon):
    """With a job that sleeps, 10, and one that is busy in a step, 9."""
    daemon.jobs.start("10", rig.cgroup("10"), labels={"name": "café"})
    daemon.jobs.start("9", busy := rig.cgroup("9"))
    rig.workload("gate", "hold=8", "spin=60000", cgroup=busy.child("step_0")).release()
    return Terminal(rig, daemon, 130, 24)


def order(screen):
    return re.findall(r"^(\d+) ", screen, re.M)


def wait_for_order(terminal, *jobs):
    return terminal.wait_until(lambda screen: order(screen) == list(jobs), f"the order {jobs}")


@pytest.mark.engines("bpf")
def test_keys_sort_search_and_open_a_job(daemon, terminal):
    terminal.start(*TOP)
    terminal.wait_for("2 jobs, using", "CPUS↓", "▁▁▁", "name=café")
    wait_for_order(terminal, "9", "10")
    assert COLOR.search(terminal.screen(styled=True))
    terminal.type("r")
    assert "CPUS↑" in wait_for_order(terminal, "10", "9")
    terminal.type("<")
    terminal.wait_for("AGE↓")
    terminal.type("/CAF\r")
    wait_for_order(terminal, "10")
    terminal.press("Escape")
    wait_for_order(terminal, "10", "9")

    terminal.resize(130, 48)
    terminal.press("Down", "Enter")
    terminal.wait_for("job 9", "complete: all", "task-clock", "USE OF EACH CPU, NOW", "step_0")
    terminal.wait_for(" needed", "MAY USE", "running")
    daemon.jobs.stop("9")
    terminal.wait_for("ended (stopped)", "ON AVERAGE")
    terminal.press("Escape")
    wait_for_order(terminal, "10")
    terminal.press("Tab")
    terminal.wait_for("BUSY", "CSW/s")
    terminal.type("?")
    terminal.wait_for("unknown; an estimate")
    terminal.type("q")
    terminal.wait_for(PROMPT)
    until(lambda: len(daemon.watches()) == 1, "the watch on the CPUs to end")


def test_it_follows_the_window_down_to_nothing_and_back(terminal):
    terminal.start("env", "COLUMNS=130", "LINES=24", *TOP)
    terminal.wait_for("FAULT/s", "▁")
    terminal.resize(24, 3)
    narrow = re.compile(r"JOB +CPUS↓ +OF +USE\n9 +[\d.]+ +\d+ +\d+%\n10 +0\.00 +\d+ +0%\n")
    terminal.wait_until(narrow.fullmatch, "a narrow screen")
    for keys in (["Enter"], ["End", "?"], ["Escape"], ["BSpace", "Tab"], ["Tab"]):
        terminal.resize(1, 1)
        terminal.press(*keys)
        terminal.resize(5, 7)
    terminal.resize(130, 24)
    assert terminal.wait_for("FAULT/s", "q quit").splitlines()[23].startswith("q quit")


def test_no_color_and_a_locale_without_utf8(terminal):
    terminal.start("env", "NO_COLOR=1", "LC_ALL=C", *TOP)
    assert terminal.wait_for("CPUS v", "___", "name=caf\\u00e9").isascii()
    styled = terminal.screen(styled=True)
    assert "\x1b[" in styled
    assert not COLOR.search(styled)


def test_it_outlives_a_daemon_that_hangs_or_restarts(daemon, terminal):
    def rates_are(pattern):
        line = re.compile(rf"^10 +\S+ \w+ +{pattern} ", re.M)
        terminal.wait_until(line.search, f"rates of {pattern}")

    terminal.start(*TOP, "--per-cpu")
    terminal.wait_for("BUSY")
    (before,) = (watch for watch, item in daemon.watches().items() if item.get("system"))
    terminal.press("Tab")
    rates_are(r"0\.00")
    with daemon.frozen():
        terminal.type("r")
        terminal.wait_for("CPUS↑")
    daemon.wait_until_saved()
    with daemon.down(signal.SIGKILL):
        terminal.wait_for("waiting: cannot reach hpcd")
        rates_are(r"\?")
    rates_are(r"0\.00")
    terminal.wait_for("▁?")
    assert daemon.node_watch()["watch"] != before
    assert sum("system" in item for item in daemon.watches().values()) == 1


def test_every_exit_leaves_the_terminal_as_it_was(rig, terminal):
    (rig.folder / "run").write_text(
        "ulimit -c 0; trap : INT; before=$(stty -g)\n"
        f"sh -c 'echo $$ >pid; exec {' '.join(TOP)}'\n"
        'echo "$1 gave $? and $([ "$(stty -g)" = "$before" ] && echo same)"\n'
    )
    ways = {"q": 0, "C-c": 0, "SIGTERM": 0, "SIGHUP": 0, "SIGQUIT": 131, "SIGABRT": 134}
    for way, status in ways.items():
        terminal.start("sh", "run", way)
        terminal.wait_for("q quit")
        assert terminal.fact("alternate_on") == "1"
        if way.startswith("SIG"):
            os.kill(int((rig.folder / "pid").read_text()), signal.Signals[way])
        else:
            terminal.press(way)
        terminal.wait_for(f"{way} gave {status} and same")
        facts = map(terminal.fact, ("alternate_on", "cursor_flag", "keypad_cursor_flag"))
        assert list(facts) == ["0", "1", "0"], way


def test_it_can_be_suspended_and_ends_with_its_terminal(daemon, terminal):
    terminal.start(*TOP)
    terminal.wait_for("q quit")
    terminal.press("C-z")
    terminal.wait_for("Stopped")
    terminal.start("fg")
    terminal.wait_for("q quit", "HISTORY")
    terminal.tmux("kill-pane")
    until(lambda: daemon.status()["connections"] == 1, "top to end")


def test_a_dumb_terminal_gets_batch_output(terminal):
    terminal.start("env", "TERM=dumb", *TOP, "-n1")
    terminal.wait_for("going on as with --batch", "HISTORY")
