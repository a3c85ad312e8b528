"""pcm-raw's command lines and its CSV, from end to end on the modelled Intel server."""

import re

import pytest
from harness import INTEL, Machine

CORES = [f"SKT{cpu % 2}CORE{cpu}" for cpu in INTEL.cpus]


def places(label, n):
    return [f"SKT{socket}{label}{box}" for socket in (0, 1) for box in range(n)]


def columns(locations, *names):
    return [(location, name) for location in locations for name in names]


def run(machine, *events):
    """Return each column's two titles, and the rows of counts."""
    options = [word for event in events for word in ("-e", event)]
    ctl = machine.daemon.ctl("watch", "--system", "-f", "pcm", "-I", "20ms", "-n", 2, *options)
    assert all(line.endswith(",") for line in ctl.out.splitlines())
    first, second, *rows = (line.split(",")[:-1] for line in ctl.out.splitlines())
    assert (first[:3], second[:3]) == (["", "", ""], ["Date", "Time", "ms"])
    assert len(rows) == 2
    for row in rows:
        assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3} \d+", " ".join(row[:3]))
        assert len(row) == len(first)
    return list(zip(first[3:], second[3:], strict=True)), [list(map(int, r[3:])) for r in rows]


FIXED = ["InstructionsRetired", "Cycles", "RefCycles"]
TITLES = {
    "core/config=0x30203,name=LD_BLOCKS.STORE_FORWARD/": columns(CORES, "LD_BLOCKS.STORE_FORWARD"),
    "core/fixed,config=0x333/": columns(CORES, *FIXED),
    "cha/config=0,name=UNC_CHA_CLOCKTICKS/": columns(places("C", 12), "UNC_CHA_CLOCKTICKS"),
    "imc/fixed,name=DRAM_CLOCKS/": columns(places("CHAN", 6), "DRAMClocksDRAM_CLOCKS"),
    "core/config=0x4300c5/": columns(CORES, "COREEvent0"),
    "imc/config=0xf04/": columns(places("CHAN", 6), "IMCEvent0"),
    "cbo/config=0/": columns(places("C", 12), "CBOEvent0"),
    "m2m/config=0/": columns(places("MC", 4), "M2MEvent0"),
    "m3upi/config=1/": columns(places("LINK", 3), "M3UPIEvent0"),
    "xpi/config=1/": columns(places("LINK", 3), "XPIEvent0"),
    "pcu/config=0/": columns(["SKT0", "SKT1"], "PCUEvent0"),
    "ubox/fixed/": columns(["SKT0", "SKT1"], "UncoreClocks"),
    "iio/config=1/": columns(places("IIO", 6), "IIOEvent0"),
}


@pytest.mark.parametrize("event", TITLES)
def test_titles(rig, event):
    assert run(Machine(rig, INTEL), event)[0] == TITLES[event]


def test_the_four_examples_together_with_each_count_under_its_title(rig):
    machine = Machine(rig, INTEL, stuck={"uncore_cha_10": 0, "uncore_imc_2": 1})
    titles, rows = run(machine, *list(TITLES)[:4])
    assert titles == [
        *columns(places("C", 12), "UNC_CHA_CLOCKTICKS"),
        *columns(CORES, *FIXED, "LD_BLOCKS.STORE_FORWARD"),
        *columns(places("CHAN", 6), "DRAMClocksDRAM_CLOCKS"),
    ]
    for row in rows:
        silent = [place for (place, _), n in zip(titles, row, strict=True) if n == 0]
        assert [place for place in silent if "CORE" not in place] == ["SKT0C10", "SKT1CHAN2"]
