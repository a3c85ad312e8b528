"""hpcctl events and events --explain, and what status says of the counters."""

import csv
import io

import pytest
from harness.replay import answered, event, formula, replay


def encoding(pmu, kind, config, cpus, **more):
    usual = {"config1": "0x0", "config2": "0x0", "mode": "all"}
    return {"pmu": pmu, "type": kind, "config": config, "cpus": cpus, **usual, **more}


HYBRID = [encoding("cpu_core", 4, "0x3c", "0-7"), encoding("cpu_atom", 8, "0x3c", "8-11")]
OFFCORE = [encoding("cpu_core", 4, "0x1b7", "0-7", config1="0x10001", mode="user")]
BOXES = [encoding(f"uncore_imc_{n}", 20 + n, "0x304", "0,6") for n in range(6)]
ANSWER = {
    "cpu": "GenuineIntel-6-97-2",
    "events": [
        event("cycles", kind="hardware", group=0, encodings=HYBRID),
        event("offcore", kind="hardware", group=0, encodings=OFFCORE),
        event(
            "reads", kind="uncore", unit="MiB", scale=2**-14, encodings=BOXES, denied="for admins"
        ),
        event("@flops", unavailable="no section is for this CPU"),
    ],
    "formulas": [formula("rate", "B/s", "reads", "seconds")],
}


def test_the_request_has_every_list_the_mode_and_the_target(rig):
    options = ["--explain", "a,b", "@c", "--mode", "user", "--target", "job", "-f", "json"]
    with replay(rig, "events", *options) as daemon:
        assert daemon.request["params"] == {
            "events": ["a,b", "@c"],
            "mode": "user",
            "target": "job",
        }
        daemon.answer(ANSWER)
        assert daemon.ctl.wait() == 0
    (shown,) = daemon.ctl.records
    assert shown["events"] == ANSWER["events"]


def test_the_table(rig):
    assert answered(rig, ANSWER, "events", "--explain", "x", columns=80).out.split("\n") == [
        "this CPU is GenuineIntel-6-97-2",
        "",
        "cycles",
        "  kind         hardware",
        "  PMU          cpu_core (type 4)",
        "  encoding     config=0x3c, in user and kernel mode",
        "  CPUs         0-7",
        "  PMU          cpu_atom (type 8)",
        "  encoding     config=0x3c, in user and kernel mode",
        "  CPUs         8-11",
        "  group        0, with offcore",
        "",
        "offcore",
        "  kind         hardware",
        "  PMU          cpu_core (type 4)",
        "  encoding     config=0x1b7, config1=0x10001, in user mode",
        "  CPUs         0-7",
        "  group        0, with cycles",
        "",
        "reads",
        "  denied       for admins",
        "  kind         uncore",
        "  PMU          6 boxes: uncore_imc_0 (type 20) to uncore_imc_5 (type 25)",
        "  encoding     config=0x304",
        "  CPUs         0,6",
        "  a count is   6.103515625e-05 MiB",
        "",
        "@flops",
        "  unavailable  no section is for this CPU",
        "",
        "metrics",
        "  rate [B/s] = reads / seconds",
        "",
    ]


def test_csv_has_a_row_for_each_encoding(rig):
    sheet = answered(rig, ANSWER, "events", "--explain", "x", "-f", "csv").out
    rows = list(csv.DictReader(io.StringIO(sheet)))
    assert [row["type"] for row in rows] == ["4", "8", "4", *map(str, range(20, 26)), ""]
    assert (rows[3]["name"], rows[3]["pmu"], rows[3]["cpus"]) == ("reads", "uncore_imc_0", "0,6")
    assert (rows[-1]["name"], rows[-1]["unavailable"]) == ("'@flops", "no section is for this CPU")


@pytest.mark.parametrize(
    ("args", "said"),
    [("--explain", "what to explain"), ("--mode user", "with --explain"), ("a b", "one pattern")],
)
def test_wrong_usage(rig, args, said):
    assert said in rig.run(rig.binaries.hpcctl, "events", *args.split(), status=2).err


def test_a_listing_starts_with_the_sets_and_cuts_nothing_short(rig):
    long = "uncore_imc_free_running/data_total_of_all_the_channels/"
    listed = [
        {"name": long, "kind": "uncore", "description": "many words " * 12 + "end"},
        {"name": "@flops", "kind": "set", "description": "operations"},
    ]
    lines = answered(rig, {"events": listed}, "events", columns=80).out.splitlines()
    assert (lines[1].split(), lines[2]) == (["@flops", "set", "operations"], long)
    assert max(map(len, lines)) <= 80
    assert " ".join(lines[3:]).split() == ["uncore", *listed[0]["description"].split()]


def test_a_long_listing_has_only_the_start_of_each_description(rig):
    listed = [{"name": f"e{n}", "kind": "hardware", "description": "word " * 50} for n in range(9)]
    lines = answered(rig, {"events": listed}, "events", "e", columns=80).out.splitlines()
    assert [(len(line), line[-3:]) for line in lines[1:]] == [(80, "...")] * 9


def test_a_kind_finds_no_other_kind(rig):
    listed = [{"name": "@a", "kind": "set"}, {"name": "reset", "kind": "tracepoint"}]
    assert answered(rig, {"events": listed}, "events", "set", "-f", "json").records == listed[:1]


def test_the_real_daemon_explains_an_event_or_points_at_its_fault(daemon):
    table = daemon.ctl("events", "--explain", "page-faults", "--mode", "user").out
    assert "software (type 1)\n  encoding     config=0x2, in user mode\n" in table
    assert "page-faults?" in daemon.ctl("events", "--explain", "page-falts", status=1).err


def test_status_shows_the_budget_slicing_and_pauses(rig):
    status = {
        "counters": [{"pmu": "cpu", "general": 8, "budget": 4}],
        "slicing": "0-3",
        "pauses": [{"cpus": "4-5", "uid": 1000, "job": "12", "elapsed_ns": 5 * 10**9}],
    }
    table = answered(rig, status, "status").out
    assert "counters      cpu has 8 general ones, with a budget of 4\n" in table
    assert "slicing       events take turns within the budget on CPUs 0-3\n" in table
    assert "paused        CPUs 4-5 (job 12) by uid 1000, for 5.00 s so far\n" in table
    (row,) = csv.DictReader(io.StringIO(answered(rig, status, "status", "-f", "csv").out))
    assert (row["counters"], row["slicing"], row["paused"]) == ("cpu=4/8", "0-3", "4-5")
