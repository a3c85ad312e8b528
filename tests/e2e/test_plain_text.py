"""Whatever a job, a label, a step or a process is called, each output shows it as plain text."""

import csv
import json
import os
import shutil
import unicodedata

import pytest
from harness.terminal import Terminal

pytestmark = pytest.mark.needs("cgroup2")

RAW = os.fsdecode(b"=A1<b>\"'\n\x1b]2;hacked\x07\xc2\x9b\xe2\x80\xae\xff")
TEXT = RAW[:-1] + "\ufffd"
SHOWN = "=A1<b>\"'\\x0a\\x1b]2;hacked\\x07\\x9b\\u202e\ufffd"
ENCODED = "\\=A1<b>%22'%0A%1B]2;hacked%07%C2%9B%E2%80%AE\ufffd"
# A cgroup's name can have no newline, and a process's only 15 bytes.
STEP = RAW.replace("\n", "")
PROGRAM = os.fsdecode(b'=<b>"\n\x1b[2J\xe2\x80\xae\xff')


def inert(text):
    assert [c for c in text if c != "\n" and unicodedata.category(c)[0] == "C"] == []
    return text


@pytest.fixture
def job(daemon, cgroup):
    daemon.ctl("job", "start", RAW, "--cgroup", cgroup.name, "--label", f"k={RAW}", "--per-step")
    daemon.jobs.work(cgroup.child(STEP), 1)


@pytest.mark.engines("bpf")
@pytest.mark.usefixtures("job")
def test_a_job_in_tables_csv_and_line_protocol(daemon):
    step = SHOWN.replace("\\x0a", "")
    assert inert(daemon.ctl("job", "list").out).count(SHOWN) == 2
    assert inert(daemon.ctl("top", "-n1", "-I100ms").out).count(SHOWN[:30]) == 2
    for argv in (["job", "show", RAW], ["top", "-n1", "-I100ms", "--job", TEXT]):
        shown = inert(daemon.ctl(*argv).out)
        assert (shown.count(SHOWN), step in shown) == (2, True)
    (row,) = csv.DictReader(inert(daemon.ctl("job", "list", "-f", "csv").out).splitlines())
    assert (row["job"], row["labels"]) == (f"'{SHOWN}", f"k={SHOWN}")
    assert f"{SHOWN}2" in inert(daemon.ctl("job", "show", RAW + "2", status=1).err)

    daemon.jobs.stop(TEXT)
    log = daemon.log_files()[-1]
    assert SHOWN in inert(daemon.ctl("filter", "-f", "table", log).out)
    rows = list(csv.DictReader(inert(daemon.ctl("filter", "-f", "csv", log).out).splitlines()))
    assert {row["target"] for row in rows} == {f"job:{SHOWN}"}
    assert {row["step"] for row in rows} == {"", f"'{step}"}
    lines = inert(daemon.ctl("filter", "-f", "influx", log).out).splitlines()
    assert {(f",job={ENCODED}," in line, f",label.k={ENCODED} " in line) for line in lines} == {
        (True, True)
    }


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("table", '=<b>"\\x0a'),
        ("csv", '"\'=<b>""\\x0a\\x1b[2J\\u202e\ufffd"'),
        ("influx", ",comm=\\=<b>%22%0A%1B[2J%E2%80%AE\ufffd,"),
    ],
)
def test_a_process(rig, daemon, form, expected):
    program = shutil.copy(rig.binaries.workload, rig.folder / PROGRAM)
    options = ["--per-thread", "-e", "task-clock", "-f", form, "-o", "-"]
    assert expected in inert(daemon.ctl("run", *options, "--", program, "spin=5").out)


@pytest.mark.needs("ncurses")
@pytest.mark.engines("bpf")
@pytest.mark.usefixtures("job")
def test_a_terminal_obeys_none_of_it(rig, daemon):
    terminal = Terminal(rig, daemon, 200, 40)
    terminal.start("hpcctl", "top")
    inert(terminal.wait_for(SHOWN, "q quit"))
    terminal.press("Enter")
    inert(terminal.wait_for(f"job {SHOWN}", "STEP"))
    terminal.type("q")
    terminal.wait_until(lambda screen: "q quit" not in screen, "top to end")
    terminal.start("hpcctl", "job", "list", "-f", "json")
    terminal.wait_until(lambda screen: screen.count("ready>") == 3, "the listing")
    lines = inert(terminal.tmux("capture-pane", "-pJ")).splitlines()
    assert [json.loads(line)["job"] for line in lines if line.startswith("{")] == [TEXT]
    assert "hacked" not in terminal.fact("pane_title")
