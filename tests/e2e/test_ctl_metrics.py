"""Metrics, units, sockets, boxes and pauses in tables and CSV, from records that are replayed."""

import csv
import io
import re

import pytest
from harness.replay import answered, event, formula, gap, header, replay, sample, summary, watched

ENERGY = event("energy", unit="Joules", scale=2**-32, pmu="power")
READS = event("reads", unit="MiB", scale=2**-14, pmu="uncore_imc")
CORE = [event("cycles"), event("instructions")]
IPC = formula("ipc", "", "instructions", "cycles")
TRAFFIC = formula("traffic", "B/s", "reads")
ROWS = [
    *({"cpu": cpu, "socket": cpu} for cpu in (0, 1)),
    {"socket": 0, "box": "uncore_imc_1"},
    {"socket": 1, "box": "power"},
]
TOTALS = {"cycles": 3000, "instructions": 5000, "reads": 2**28, "energy": 101 * 2**31}
BOXES = [
    header([*CORE, READS, ENERGY], per_cpu=True, rows=ROWS, formulas=[IPC, TRAFFIC]),
    sample(1, {"cycles": 1000, "instructions": 2000}, cpu=0, metrics={"ipc": 2.0}),
    sample(1, {"cycles": 2000, "instructions": None}, cpu=1, metrics={"ipc": None}),
    sample(1, {"reads": 2**28}, **ROWS[2], metrics={"traffic": 2.0**34}, coverage={"reads": 0.5}),
    sample(1, {"energy": 101 * 2**31}, **ROWS[3]),
    summary(1, TOTALS, metrics={"ipc": 5 / 3, "traffic": 2.0**34}, coverage={"reads": 0.5}),
]


def rows(text):
    return list(csv.DictReader(io.StringIO(text), strict=True))


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_units_estimates_and_what_does_not_apply_in_a_table(rig):
    assert watched(rig, BOXES).out.splitlines()[2:] == [
        "     time   cpu/box   cycles  instructions    reads   energy      IPC  traffic",
        "        s                 /s            /s    MiB/s        W               B/s",
        "    1.000         0   1.00 k        2.00 k                       2.00",
        "    1.000         1   2.00 k             ?                          ?",
        "    1.000  S0 imc_1                          ~16384                    ~17.2 G",
        "    1.000  S1 power                                     50.5",
        "",
        "system was counted for 1.00 s",
        "          3,000  cycles         3.00 k /s",
        "          5,000  instructions   5.00 k /s",
        "  16,384.00 MiB  reads           16384 MiB/s  ~ from 50% of the time",
        "   50.50 Joules  energy           50.5 W",
        "",
        "           1.67  instructions per cycle",
        "     ~17.2 GB/s  traffic",
    ]


def test_on_a_narrow_terminal_each_kind_of_row_has_its_own_titles(rig):
    lines = watched(rig, BOXES, columns=52).out.splitlines()
    assert max(map(len, lines)) <= 52
    shown = squeezed("\n".join(lines))
    assert [line for line in shown if line.startswith("time")] == [
        "time cpu/box cycles instructions IPC",
        "time cpu/box reads traffic",
        "time cpu/box energy",
    ]
    assert "16,384.00 MiB reads 16384 MiB/s ~ 50%" in shown


def test_csv_keeps_raw_counts_and_adds_new_columns_last(rig):
    ctl = watched(rig, BOXES, "-f", "csv")
    assert ctl.out.splitlines()[0] == (
        "type,watch,seq,target,cpu,time_us,dt_ns,cycles,instructions,reads,energy,"
        "ipc,coverage,reason,incomplete,socket,box,traffic"
    )
    wanted = ("cpu", "socket", "box", "cycles", "reads", "energy", "coverage")
    assert [[row[key] for key in wanted] for row in rows(ctl.out)] == [
        ["0", "0", "", "1000", "", "", ""],
        ["1", "1", "", "2000", "", "", ""],
        ["", "0", "uncore_imc_1", "", str(2**28), "", "reads=0.5"],
        ["", "1", "power", "", "", str(101 * 2**31), ""],
        ["", "", "", "3000", str(2**28), str(101 * 2**31), "reads=0.5"],
    ]
    assert [float(row["traffic"] or 0) for row in rows(ctl.out)] == [0, 0, 2**34, 0, 2**34]
    assert "energy is in units of 2.328306437e-10 Joules" in ctl.err


def test_csv_of_cpus_alone_has_no_further_columns(rig):
    first = header(CORE, per_cpu=True, rows=ROWS[:2], formulas=[IPC])
    sheet = watched(rig, [first, *BOXES[1:3], summary(1, {})], "-f", "csv").out
    assert sheet.splitlines()[0].endswith(",instructions,ipc,coverage,reason,incomplete")
    assert [row["ipc"] for row in rows(sheet)] == ["2.0", "", ""]


def test_a_lone_summary_has_its_own_formulas(rig):
    lone = BOXES[-1] | {key: BOXES[0][key] for key in ("events", "formulas")}
    assert "~17.2 GB/s traffic" in squeezed(answered(rig, lone, "stop", "w").out)
    (row,) = rows(answered(rig, lone, "stop", "w", "-f", "csv").out)
    assert float(row["traffic"]) == 2**34


def test_a_summary_with_no_formulas_still_shows_its_ipc(rig):
    lone = summary(1, {"cycles": 1, "instructions": 2}, events=CORE, metrics={"ipc": 2.0})
    assert "2.00 instructions per cycle" in squeezed(answered(rig, lone, "stop", "w").out)


@pytest.mark.parametrize(
    ("value", "unit", "shown"),
    [
        (0, "", "0"),
        (0.00042, "", "0.00042"),
        (0.0000042, "", "4.2e-06"),
        (0.25, "", "0.250"),
        (-1234.5, "", "-1.23 k"),
        (999.7, "W", "1.00 kW"),
        (2.5, "GHz", "2.50 GHz"),
        (2500, "MHz", "2500 MHz"),
        (2500, "%", "2500 %"),
        (3.1e12, "FLOP/s", "3.10 TFLOP/s"),
        (1e300, "B/s", "1.0e+300 B/s"),
        (None, "W", "?"),
    ],
)
def test_a_metric_keeps_its_digits_and_gets_one_prefix(rig, value, unit, shown):
    lone = summary(1, {}, events=[], formulas=[formula("m", unit)], metrics={"m": value})
    assert squeezed(answered(rig, lone, "stop", "w").out)[1] == f"{shown} m"


def test_a_metric_of_an_unavailable_event_gets_no_column(rig):
    events = [event("cs"), event("fp", unavailable="not on this CPU")]
    counts, metrics = {"cs": 5, "fp": None}, {"flops": None}
    records = [
        header(events, formulas=[formula("flops", "FLOP/s", "fp")]),
        sample(1, counts, metrics=metrics),
        summary(1, counts, metrics=metrics),
    ]
    shown = squeezed(watched(rig, records).out)
    assert "time cs" in shown
    assert shown[-1] == "? flops an input is unavailable"


def test_rows_by_socket_share_their_time(rig):
    ticks = [sample(t, {"cs": 10 * t + s}, socket=s) for t in (1, 2) for s in (0, 1)]
    first = header([event("cs")], per_socket=True, rows=[{"socket": 0}, {"socket": 1}])
    with replay(rig, "watch", "--system", "--per-socket") as daemon:
        assert daemon.request["params"] == {"system": True, "per_socket": True}
        daemon.answer({"watch": "w"})
        daemon.send(first, *ticks, summary(2, {"cs": 62}))
        assert daemon.ctl.wait() == 0
    shown = squeezed(daemon.ctl.out)[2:8]
    assert shown == [
        "time socket cs",
        "s /s",
        "1.000 0 10",
        "1.000 1 11",
        "2.000 0 20",
        "2.000 1 21",
    ]


def test_rows_are_by_cpu_or_by_socket(rig):
    both = ["watch", "--system", "--per-cpu", "--per-socket"]
    assert "not both" in rig.run(rig.binaries.hpcctl, *both, status=2).err


def paused(second):
    unknown = {"cycles": None}
    return [sample(second, unknown), gap(second, "paused", unknown, cpus="0-3", uid=1000)]


def test_a_pause_is_told_at_its_start_its_end_and_in_the_summary(rig):
    counted = [sample(second, {"cycles": 7}) for second in (1, 4, 5)]
    last = summary(5, {"cycles": 21}, incomplete=["paused", "shared-socket"])
    records = [header(CORE[:1]), counted[0], *paused(2), *paused(3), *counted[1:], last]
    shown = squeezed(watched(rig, records).out)
    assert shown[4:11] == [
        "1.000 7",
        "2.000 ?",
        "hardware counters are paused on CPUs 0-3 by uid 1000, from 1.000 s",
        "3.000 ?",
        "4.000 7",
        "the pause on CPUs 0-3 by uid 1000 ended at 3.000 s",
        "5.000 7",
    ]
    assert re.match("incomplete: .*'hpcctl pause'", shown[-2])
    assert re.match("incomplete: .*sockets to itself", shown[-1])


def test_a_summary_made_by_hpcctl_adds_up_boxes_and_knows_of_a_pause(rig):
    with replay(rig, "watch", "--id", "w", "-f", "json") as daemon:
        daemon.answer({"watch": "w"})
        daemon.send(*BOXES[:-1], paused(1)[1])
        daemon.ctl.wait_for("paused")
        daemon.ctl.signal(2)
        assert daemon.ctl.wait() == 0
    made = daemon.ctl.records[-1]
    assert made["totals"] == TOTALS | {"instructions": 2000}
    assert (made["elapsed_ns"], made["coverage"]) == (10**9, {"reads": 0.5})
    assert made["incomplete"] == ["unsubscribed", "paused"]


def one_tick(names, formulas=()):
    counts = dict.fromkeys(names, 123_456_789_012)
    more = {
        "coverage": dict.fromkeys(names, 0.25),
        "metrics": {item["name"]: 1.5 for item in formulas},
    }
    first = header([event(name) for name in names], formulas=formulas)
    return [first, sample(1, counts, **more), summary(1, counts, **more)]


def test_the_default_events_are_a_line_a_sample_in_80_columns(rig):
    names = ["task-clock", "context-switches", "cpu-migrations", "page-faults"]
    records = one_tick([*names, "cycles", "instructions"], [IPC])
    records[0] |= {"per_cpu": True}
    records[1] |= {"cpu": 127}
    lines = watched(rig, records, columns=80).out.splitlines()
    assert max(map(len, lines)) <= 80
    assert f"1.000 127 {'~123 G ' * 6}~1.50" in squeezed("\n".join(lines))


def test_a_set_that_is_too_wide_shows_its_metrics(rig):
    names = [f"fp_x{n}" for n in range(9)]
    records = one_tick([*names, "cs"], [formula("flops", "FLOP/s", *names)])
    live, _, total = watched(rig, records, columns=80).out.partition("was counted")
    assert "time cs flops" in squeezed(live)
    assert "the summary has them" in live
    assert all(name in total and name not in live for name in names)


@pytest.mark.parametrize("columns", [40, 80, 132])
@pytest.mark.parametrize("stem", ["ev", "FP_ARITH_INST_RETIRED:128B_PACKED_DOUBLE_", "x" * 200])
def test_dozens_of_events_fit_and_keep_their_whole_names(rig, columns, stem):
    names = [f"{stem}{n:02}" for n in range(40)]
    table = watched(rig, one_tick(names), columns=columns).out
    assert max(map(len, table.splitlines())) <= columns
    joined = "".join(table.split())
    assert [joined.count(name) for name in names] == [2] * 40
    assert (joined.count("~123G/s"), joined.count("123,456,789,012")) == (40, 40)


def test_names_and_units_stay_text(rig):
    name, unit = '=a,"b"\x1b[2J', "\x1b[1m\n"
    records = one_tick([name], [formula(f"@{name}", unit, name)])
    records[0]["events"][0] |= {"unit": unit, "scale": 2}
    for options in ({"columns": 0}, {"columns": 30}):
        assert "\x1b" not in watched(rig, records, **options).out
    sheet = watched(rig, records, "-f", "csv")
    assert "\x1b" not in sheet.out + sheet.err
    assert {'\'=a,"b"\\x1b[2J', '\'@=a,"b"\\x1b[2J'} < set(rows(sheet.out)[0])
