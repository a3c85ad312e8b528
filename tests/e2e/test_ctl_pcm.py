"""-f pcm: pcm-raw's CSV, from records that are replayed and from the real daemon."""

import csv
import io

import pytest
from harness import host
from harness.machine import Machine
from harness.models import INTEL
from harness.replay import START_US, event, gap, header, replay, sample, summary, watched

CPUS = [{"cpu": 0, "socket": 0}, {"cpu": 1, "socket": 1}]
TITLES = [",,,SKT0CORE0,SKT1CORE1,", "Date,Time,ms,a,a,"]
SIMPLE = header([event("a")], per_cpu=True, rows=CPUS)


def cells(text):
    return list(csv.reader(io.StringIO(text), strict=True))


def tick(second, *counts, **more):
    return [sample(second, {"a": n}, cpu=cpu, **more) for cpu, n in enumerate(counts)]


def pcm(rig, *records):
    return watched(rig, records, "-f", "pcm")


def columns_of(rig, events, rows):
    out = pcm(rig, header(events, per_cpu=True, rows=rows), summary(0, {})).out
    places, titles = cells(out)
    return [f"{places[i]} {titles[i]}" for i in range(3, len(titles) - 1)]


def boxes(*names, sockets=(0,)):
    return [{"socket": socket, "box": name} for socket in sockets for name in names]


def test_the_layout_to_the_byte(rig):
    events = [
        event("core/config=0xc5/"),
        event("BLOCKS"),
        event("InstructionsRetired", fixed="InstructionsRetired"),
        event("imc/config=0x304/", pmu="uncore_imc"),
        event("DRAM_CLOCKS", pmu="uncore_imc", fixed="DRAMClocksDRAM_CLOCKS"),
        event("TICKS", pmu="uncore_cha"),
    ]
    rows = [CPUS[0], *boxes("uncore_imc_1", "uncore_cha_5")]
    when = {"time_us": START_US + 1_007_900, "dt_ns": 999_999_999}
    ctl = pcm(
        rig,
        header(events, per_cpu=True, rows=rows),
        sample(
            1, {"core/config=0xc5/": 1, "BLOCKS": 0, "InstructionsRetired": 2**62}, cpu=0, **when
        ),
        sample(1, {"imc/config=0x304/": 4, "DRAM_CLOCKS": None}, **rows[1], **when),
        sample(1, {"TICKS": 6}, **rows[2], **when),
        summary(1, {}),
    )
    assert ctl.out == (
        ",,,SKT0C5,SKT0CORE0,SKT0CORE0,SKT0CORE0,SKT0CHAN1,SKT0CHAN1,\n"
        "Date,Time,ms,TICKS,InstructionsRetired,COREEvent0,BLOCKS,DRAMClocksDRAM_CLOCKS,IMCEvent0,\n"
        f"2026-12-25,12:00:01.007,999,6,{2**62},1,0,,4,\n"
    )
    assert ctl.err == ""


def test_every_pmu_has_its_location_its_title_and_its_turn(rig):
    names = ["upi_1", "ubox", "pcu", "m3upi_2", "m2m_0", "imc_3", "iio_2", "cbox_7", "qpi_0"]
    families = [f"uncore_{name.partition('_')[0]}" for name in names]
    events = [event(f"{family}/config=1/", pmu=family) for family in families]
    assert columns_of(rig, events, boxes(*(f"uncore_{name}" for name in names))) == [
        "SKT0C7 CBOEvent0",
        "SKT0IIO2 IIOEvent0",
        "SKT0CHAN3 IMCEvent0",
        "SKT0MC0 M2MEvent0",
        "SKT0LINK2 M3UPIEvent0",
        "SKT0 PCUEvent0",
        "SKT0LINK0 XPIEvent0",
        "SKT0 UBOXEvent0",
        "SKT0LINK1 XPIEvent0",
    ]


def test_boxes_go_by_socket_and_then_by_number(rig):
    rows = boxes("uncore_cha_10", "uncore_cha_2", sockets=(1, 0))
    shown = columns_of(rig, [event("x", pmu="uncore_cha")], rows)
    assert shown == ["SKT0C2 x", "SKT0C10 x", "SKT1C2 x", "SKT1C10 x"]


def test_an_unnamed_events_number_counts_all_its_pmus_events_and_no_others(rig):
    events = [event("a", group=0), event("cs")]
    events += [event("core/config=1/", unavailable="no"), event("core/config=2/")]
    events += [event("imc/config=1/", unavailable="no", pmu="uncore_imc")]
    titles = [column.split()[1] for column in columns_of(rig, events, CPUS[:1])]
    assert titles == ["a", "cs", "COREEvent1", "COREEvent2"]


def test_what_pcm_raw_lacks_keeps_its_name(rig):
    events = [
        event("power/energy-pkg/", pmu="power"),
        event("free/data_read/", pmu="uncore_imc_free_running"),
        event("umc/event=10/", pmu="amd_umc"),
        event("reads", pmu="uncore_imc"),
        event("msr/tsc/", pmu="msr"),
        event("mem:0x1000/8:w"),
    ]
    rows = [CPUS[1], *boxes("power", "uncore_imc_free_running_0", "amd_umc_3", "uncore_imc_0")]
    assert columns_of(rig, events, rows) == [
        "SKT1CORE1 msr/tsc/",
        "SKT1CORE1 mem:0x1000/8:w",
        "SKT0CHAN0 reads",
        "SKT0AMD_UMC3 umc/event=10/",
        "SKT0 power/energy-pkg/",
        "SKT0IMC_FREE_RUNNING0 free/data_read/",
    ]


def test_names_stay_text(rig):
    events = [event(name) for name in ("=1+1", 'a,"b"', "\x1b[2J\n")]
    ctl = pcm(rig, header(events, per_cpu=True, rows=CPUS[:1]), summary(0, {}))
    assert cells(ctl.out)[1][3:] == ["'=1+1", 'a,"b"', "\\x1b[2J\\x0a", ""]


def test_gaps_pauses_and_estimates_are_noted_apart(rig):
    ctl = pcm(
        rig,
        SIMPLE,
        *tick(1, 1, 2, coverage={"a": 0.5}),
        *tick(2, None, 4),
        gap(2, "paused", {"a": None}, cpus="0", uid=7),
        gap(5, "slow-reader", {"a": 99}, dt_ns=3 * 10**9),
        *tick(6, 5, None, type="gap", reason="unreadable"),
        *tick(7, 6, 7, 8),
        summary(7, {"a": 132}, coverage={"a": 0.75}, incomplete=["paused"]),
    )
    assert ctl.out.splitlines() == [
        *TITLES,
        "2026-12-25,12:00:01.000,1000,1,2,",
        "2026-12-25,12:00:02.000,1000,,4,",
        "2026-12-25,12:00:05.000,3000,,,",
        "2026-12-25,12:00:06.000,1000,5,,",
        "2026-12-25,12:00:07.000,1000,6,7,",
    ]
    for note in (
        "some counts are estimates",
        "paused on CPU 0 by uid 7",
        "gap of 3.00 s (slow-reader)",
        "gap of 1.00 s (unreadable)",
        "has no columns",
        "a is an estimate, from 75% of the time",
        "incomplete: hardware events",
    ):
        assert ctl.err.count(note) == 1, note


@pytest.mark.parametrize(("counts", "line"), [((1, 2), ",1000,1,2,\n"), ((1,), ",1000,1,,\n")])
def test_a_line_does_not_wait_for_the_next_tick_even_if_a_job_has_only_some_rows(rig, counts, line):
    with replay(rig, "watch", "--job", "j", "-f", "pcm") as daemon:
        assert daemon.request["params"] == {"job": "j", "per_cpu": True}
        daemon.answer({"watch": "w"})
        daemon.send(SIMPLE, *tick(1, *counts))
        daemon.ctl.wait_for(line)
        daemon.send(*tick(2, *counts), *tick(3, *counts), summary(3, {}))
        assert daemon.ctl.wait() == 0
    assert (daemon.ctl.out.count(line), len(daemon.ctl.out.splitlines())) == (3, 5)


def test_a_renewed_watch_goes_on_under_the_same_titles(rig):
    renewal = [summary(1, {}, end="renewed"), SIMPLE]
    lines = pcm(rig, SIMPLE, *tick(1, 1, 2), *renewal, *tick(2, 3, 4), summary(2, {})).out
    assert [row[3:5] for row in cells(lines)[1:]] == [["a", "a"], ["1", "2"], ["3", "4"]]


@pytest.mark.parametrize(
    "args",
    [
        "list",
        "status",
        "doctor",
        "events",
        "events --explain cycles",
        "stop w",
        "job start 1",
        "job show 1",
        "watch --system --detach",
        "watch --system --per-socket",
    ],
)
def test_where_it_makes_no_sense_it_is_wrong_usage(rig, args):
    said = rig.run(rig.binaries.hpcctl, *args.split(), "-f", "pcm", status=2).err
    assert "-f pcm" in said
    assert "csv" in said


def test_a_watch_that_is_joined_must_have_rows_by_cpu(rig, daemon):
    watch = daemon.control.detach(pid=rig.workload("gate").pid, events="cs")
    ctl = daemon.ctl("watch", "--id", watch, "-f", "pcm", "-o", "out.csv", status=1)
    assert "--per-cpu" in ctl.err
    assert not (rig.folder / "out.csv").exists()


def test_a_real_run_adds_up(rig, daemon, hit):
    options = ["-f", "pcm", "-o", "-", "-e", hit, "-I", "2ms"]
    ctl = daemon.ctl("run", *options, rig.binaries.workload, "trickle=30")
    places, titles, *lines = cells(ctl.out)
    assert [int(place.partition("CORE")[2]) for place in places[3:-1]] == host.online_cpus()
    assert set(titles[3:-1]) == {hit}
    assert sum(int(cell) for line in lines for cell in line[3:-1]) == 30


def test_a_real_job_fills_its_own_cpus_columns(rig):
    machine = Machine(rig, INTEL)
    cgroup = machine.cgroup("job", [0, 2])
    machine.daemon.jobs.start("j", cgroup, events="cs,core/config=0xc4,name=a/,core/config=0xc5/")
    ctl = machine.daemon.ctl("watch", "--job", "j", "-f", "pcm", "-I", "20ms", "-n", 3)
    places, titles, *lines = cells(ctl.out)
    assert titles[3:6] == ["cs", "a", "COREEvent1"]
    assert len(lines) == 3
    filled = {places[i] for line in lines for i in range(3, len(line)) if line[i]}
    assert filled == {"SKT0CORE0", "SKT0CORE2"}
