"""Every name in perf's tables, as the real hpcd and as perf encode it on a modelled machine.

Of Intel's thousands of uncore names, a seeded sample is compared. HPCD_ALL_NAMES=1 takes them all.
"""

import os
import random
import re
from dataclasses import replace

import pytest
from harness import Machine, libpfm, perf
from harness.models import SERVERS

pytestmark = pytest.mark.needs("x86", "perf-tool", "jevents")

LIBPFM4 = {
    "skylake": "skx",
    "ice-lake": "icx",
    "sapphire-rapids": "spr",
    "zen2": "amd64_fam17h_zen2",
    "zen3": "amd64_fam19h_zen3",
    "zen4": "amd64_fam19h_zen4",
}
UNCORE_SAMPLE = 10
A_CALL = 200


def with_few_boxes(model):
    return replace(model, pmus=[p for p in model.pmus if not re.search(r"_([2-9]|\d\d)$", p.name)])


def chosen(entries):
    """Some of each kind of Intel's boxes, and all of the rest."""
    if os.environ.get("HPCD_ALL_NAMES"):
        return entries
    shuffled = random.Random(os.environ.get("HPCD_SEED", "1")).sample(entries, len(entries))
    by_pmu = {}
    for entry in shuffled:
        by_pmu.setdefault(entry.pmu, []).append(entry)
    return [
        entry
        for pmu, some in by_pmu.items()
        for entry in some[: UNCORE_SAMPLE if pmu.startswith("uncore") else None]
    ]


def encode(daemon, entries):
    """As Perf.encode(). The question mark makes an unknown name unavailable, and no error."""
    found = {}
    for start in range(0, len(entries), A_CALL):
        names = ",".join(entry.name for entry in entries[start : start + A_CALL])
        for event in daemon.control.call("events.explain", events=f"?{names}")["events"]:
            if "unavailable" not in event:
                assert {each["config2"] for each in event["encodings"]} == {"0x0"}, event
                found[event["name"]] = {
                    perf.Encoding(each["type"], int(each["config"], 16), int(each["config1"], 16))
                    for each in event["encodings"]
                }
    return found


def differences(ours, theirs):
    both = ours.keys() & theirs.keys()
    return {name: (ours[name], theirs[name]) for name in both if ours[name] != theirs[name]}


@pytest.mark.parametrize("cpu", [cpu for cpu, model in SERVERS.items() if model.vendor != "ARM"])
def test_names_are_encoded_as_perf_encodes_them(rig, cpu):
    model = with_few_boxes(SERVERS[cpu])
    if not (entries := chosen(perf.entries(model))):
        pytest.skip("the tables are older than this CPU")
    machine = Machine(rig, model)
    ours, theirs = encode(machine.daemon, entries), perf.Perf(rig, machine).encode(entries)
    print(f"{cpu}: of {len(entries)} names, perf takes {len(theirs)} and hpcd {len(ours)}")
    assert len(theirs) > 0.8 * len(entries)
    assert differences(ours, theirs) == {}
    assert theirs.keys() - ours.keys() == set()
    assert [entry for entry in entries if entry.name in ours and not model.boxes(entry.pmu)] == []


@pytest.mark.parametrize("cpu", LIBPFM4)
def test_without_tables_a_name_is_refused_or_encoded_alike(rig, cpu):
    model = with_few_boxes(SERVERS[cpu])
    entries = [entry for entry in perf.entries(model) if entry.pmu == "cpu"]
    known = libpfm.encode(LIBPFM4[cpu], (entry.name for entry in entries))
    entries = [entry for entry in entries if entry.name in known]
    machine = Machine(rig, model, env={"HPCD_PMU_EVENTS": "", "LIBPFM_FORCE_PMU": LIBPFM4[cpu]})
    ours = encode(machine.daemon, entries)
    theirs = perf.Perf(rig, machine).encode(entries)
    print(f"{cpu}: of the {len(entries)} core names that libpfm4 has, hpcd takes {len(ours)}")
    assert ours.keys() <= theirs.keys()
    assert len(ours) > 0.9 * len(entries)
    assert differences(ours, theirs) == {}
