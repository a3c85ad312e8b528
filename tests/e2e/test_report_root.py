"""hpcctl report, run as root, on stacks that name users' programs."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import ALICE, BOB, User, preload, until
from harness.cluster import write_log

pytestmark = pytest.mark.needs("root", "symbols", "cc")

ROOT = User(0, 0, (0, 4))
NOBODY = ["65534"] * 4
# One function fills the code, so any offset near its middle is in it.
SOURCE = """
__asm__(".text; .globl _Z5solvev; .type _Z5solvev, %function;"
        "_Z5solvev: .skip 0x100000; .size _Z5solvev, 0x100000");
"""


@pytest.fixture
def program(rig):
    """Alice's own, in a folder that only she may enter."""
    path = rig.folder / "home" / "solver"
    path.parent.mkdir(0o700)
    command = ["cc", "-shared", "-nostdlib", "-xc", "-", "-o", path]
    subprocess.run(command, input=SOURCE.encode(), check=True)
    path.chmod(0o700)
    for item in (path, path.parent):
        os.chown(item, ALICE.uid, ALICE.gid)
    return path


def stacks(program, **header):
    task = {"pid": 1, "tid": 1, "time_us": 2**60}
    records = [
        {"type": "header", "format": 1, "stacks": {"events": ["e"]}, **header},
        {"type": "map", **task, "start": "0", "end": "100000", "offset": "0", "path": str(program)},
        {"type": "stack", **task, "event": "e", "period": 1, "chain": ["80000"]},
    ]
    return [{"watch": "w", "seq": seq, **record} for seq, record in enumerate(records)]


def status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.split() for key, _, value in (line.partition(":") for line in lines)}


def family(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
    return [process.pid, *map(int, children.split())]


def check_powerless(pid):
    found = status(pid)
    assert (found["Uid"], found["Gid"], found["Groups"]) == (NOBODY, NOBODY, [])
    assert (int(found["CapPrm"][0], 16), found["NoNewPrivs"]) == (0, ["1"])
    assert os.getsid(pid) == pid
    return sorted(str(link.readlink()).split(":")[0] for link in Path(f"/proc/{pid}/fd").iterdir())


@pytest.mark.parametrize("form", [["--folded"], ["--functions"], ["--html", "-"]])
def test_elfutils_runs_as_nobody_and_its_crash_costs_only_the_names(rig, program, form):
    log = write_log(rig.folder / "log", stacks(program, uid=0))
    env = {
        "LD_PRELOAD": str(preload.library("halt_libdw")),
        "ASAN_OPTIONS": "verify_asan_link_order=0",
    }
    process = rig.spawn(rig.binaries.hpcctl, "report", *form, log, user=ROOT, env=env)
    (pid,) = until(
        lambda: [pid for pid in family(process) if status(pid)["State"][0] == "T"], "elfutils"
    )
    assert check_powerless(pid) == [str(program), "socket"]
    os.kill(pid, signal.SIGKILL)
    assert process.wait() == 0
    assert "[solver]" in process.out and "process that reads it failed" in process.err


@pytest.mark.needs("c++")
def test_names_are_demangled_by_nobody(rig, program):
    process = rig.spawn(rig.binaries.hpcctl, "report", "--folded", user=ROOT)
    # The report names the second file once it is done with the first stack.
    records = stacks(program, uid=ALICE.uid) + [r | {"watch": "x"} for r in stacks("/absent")]
    process.write("".join(json.dumps(record) + "\n" for record in records).encode())
    process.wait_for("/absent has no names", stderr=True)
    _, demangler = family(process)
    assert check_powerless(demangler) == ["socket"]
    process.close_input()
    assert (process.wait(), "[pid 1];solve() 1" in process.out) == (0, True)


@pytest.mark.parametrize(
    ("header", "author", "named"),
    [
        ({"uid": ALICE.uid}, 0, True),
        ({"uid": 0}, 0, True),
        ({"uid": 0, "owner": ALICE.uid}, 0, True),
        ({"uid": ALICE.uid}, ALICE.uid, True),
        ({"uid": BOB.uid}, 0, False),
        ({"uid": 0, "owner": BOB.uid}, 0, False),
        ({"uid": 0}, BOB.uid, False),
        ({}, 0, False),
    ],
)
def test_a_private_program_is_named_only_for_those_who_can_read_it(
    rig, program, header, author, named
):
    private = rig.folder / "private"
    private.mkdir(0o700)
    log = write_log(private / "log", stacks(program, **header))
    os.chown(log, author, 0)
    done = rig.run(rig.binaries.hpcctl, "report", "--folded", log, "-o", private / "out")
    assert ("[solver]" not in (private / "out").read_text()) == named
    assert ("cannot be read" not in done.err) == named
