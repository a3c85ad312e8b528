"""Exactly what hpcd asks the kernel for, on modelled Intel, AMD and hybrid machines."""

import pytest
from harness import AMD, HYBRID, INTEL, Counter, Machine, host, until

HARDWARE, CACHE, RAW = 0, 3, 4
CYCLES, INSTRUCTIONS, BRANCHES, BRANCH_MISSES, REF_CYCLES = 0, 1, 4, 5, 9
USER, KERNEL = {"excludes": "kh"}, {"excludes": "uh"}


def on_cpus(cpus, kind, config, **more):
    return [Counter(kind, config, cpu, **more) for cpu in cpus]


def on_boxes(model, family, config, **more):
    """Once for each box of the family, on each CPU of its cpumask."""
    boxes = model.boxes(family)
    assert boxes
    return [
        Counter(model.type(box), config, cpu, **more)
        for box in boxes
        for cpu in model.pmu(box).cpus
    ]


def core(config, model=INTEL, kind=RAW, **more):
    return on_cpus(model.cpus, kind, config, **more)


def plan(rig, model, events, **params):
    """Watch the system, and return what is open for it."""
    machine = Machine(rig, model)
    header = machine.daemon.watch(system=True, events=events, **params).header
    assert not any("unavailable" in event for event in header["events"]), header
    return machine.counters()


def cases(table):
    return pytest.mark.parametrize(("events", "expected"), table.items(), ids=list(table))


@cases(
    {
        "cycles:u": core(CYCLES, kind=HARDWARE, **USER),
        "r01c7:k": core(0x1C7, **KERNEL),
        "cpu/event=0xd1,umask=0x20/": core(0x20D1),
        "cpu/event=0x0e,umask=1,cmask=2,inv,edge=1/u": core(0x0284_010E, **USER),
        "cpu/event=0xb7,umask=1,offcore_rsp=0x8000003fffc00001/": core(
            0x1B7, config1=0x8000_003F_FFC0_0001
        ),
        "cpu/mem-loads/": core(0x1CD, config1=3),
        "cpu/mem-loads,ldlat=30/": core(0x1CD, config1=30),
        "msr/aperf/": core(1, kind=INTEL.type("msr")),
        "power/energy-ram/": on_boxes(INTEL, "power", 3),
        "uncore_imc/cas_count_read/": on_boxes(INTEL, "uncore_imc", 0x0F04),
        "uncore_imc_3/cas_count_write/": on_boxes(INTEL, "uncore_imc_3", 0x3004),
        "uncore_imc_free_running/read/": on_boxes(INTEL, "uncore_imc_free_running", 0x20FF),
        "uncore_cha_1/event=1/": on_boxes(INTEL, "uncore_cha_1", 1),
        "uncore_cha/event=0x35,umask=0xc817fe01,tid_en,filter_tid=0x3ff/": on_boxes(
            INTEL, "uncore_cha", 0xC817FE_0008_0135, config1=0x3FF
        ),
        "uncore_iio/event=0x83,umask=4,ch_mask=1,fc_mask=7/": on_boxes(
            INTEL, "uncore_iio", 0x7_0010_0000_0483
        ),
    }
)
def test_perf_spellings_on_intel(rig, events, expected):
    assert plan(rig, INTEL, events) == sorted(expected)


PCM_RAW = {
    "core/config=0x30203,name=LD_BLOCKS.STORE_FORWARD/": core(0x203),
    "core/fixed,config=0x333/": [
        *core(INSTRUCTIONS, kind=HARDWARE),
        *core(CYCLES, kind=HARDWARE),
        *core(REF_CYCLES, kind=HARDWARE),
    ],
    "cha/config=0,name=UNC_CHA_CLOCKTICKS/": on_boxes(INTEL, "uncore_cha", 0),
    "imc/fixed,name=DRAM_CLOCKS/": on_boxes(INTEL, "uncore_imc", 0xFF),
    "core/config=0x4100c5": core(0xC5, **USER),
    "/config=0x4200c5/": core(0xC5, **KERNEL),
    "core/config=0x4301b7,config1=0x10001/": core(0x1B7, config1=0x10001),
    "core/fixed,config=0x102/": [
        *core(INSTRUCTIONS, kind=HARDWARE, **USER),
        *core(REF_CYCLES, kind=HARDWARE, **KERNEL),
    ],
    "imc/config=0x400f04/": on_boxes(INTEL, "uncore_imc", 0xF04),
    "cha/config=0x135,config1=0x21,config2=0x43/": on_boxes(
        INTEL, "uncore_cha", 0x135, config1=0x43_0000_0021
    ),
    "cbo/config=1/": on_boxes(INTEL, "uncore_cha", 1),
    "m2m/config=2/": on_boxes(INTEL, "uncore_m2m", 2),
    "m3upi/config=3/": on_boxes(INTEL, "uncore_m3upi", 3),
    "xpi/config=4/": on_boxes(INTEL, "uncore_upi", 4),
    "upi/config=5/": on_boxes(INTEL, "uncore_upi", 5),
    "qpi/config=6/": on_boxes(INTEL, "uncore_upi", 6),
    "pcu/config=7/": on_boxes(INTEL, "uncore_pcu", 7),
    "ubox/config=66/": on_boxes(INTEL, "uncore_ubox", 0x42),
    "ubox/fixed/": on_boxes(INTEL, "uncore_ubox", 0xFF),
    "iio/config=0x7001000000483/": on_boxes(INTEL, "uncore_iio", 0x7_0010_0000_0483),
}


@cases(PCM_RAW)
def test_pcm_raw_spellings(rig, events, expected):
    assert plan(rig, INTEL, events) == sorted(expected)


@pytest.mark.parametrize(
    ("name", "family"),
    [("cha", "cbox"), ("cbo", "cbox"), ("xpi", "qpi"), ("upi", "qpi"), ("qpi", "qpi")],
)
def test_pcm_raw_names_reach_the_boxes_of_older_servers(rig, name, family):
    older = INTEL.renamed("_cha", "_cbox").renamed("_upi", "_qpi")
    expected = on_boxes(older, f"uncore_{family}", 1)
    assert plan(rig, older, f"{name}/config=1/") == sorted(expected)


@cases(
    {
        "BR_RET": core(BRANCHES, kind=HARDWARE),
        "BR_MISP_RET:u": core(BRANCH_MISSES, kind=HARDWARE, **USER),
        "LOAD": core(0x81D0),
        "STORE": core(0x82D0),
        "00c4": core(0xC4),
        "412e:u": core(0x412E, **USER),
    }
)
def test_k_leb_spellings(rig, events, expected):
    assert plan(rig, INTEL, events) == sorted(expected)


@cases(
    {
        "cpu/event=0x18e,umask=0x1f/": core(0x1_0000_1F8E, AMD),
        "cpu/ref-cycles/": core(0x1_0000_0120, AMD),
        "amd_df/event=0x39f,umask=0x7fe/": on_boxes(AMD, "amd_df", 0x3_0700_FE9F),
        "amd_l3/event=4,umask=0xff,enallcores,enallslices,threadmask=3/": on_boxes(
            AMD, "amd_l3", 0x0300_C000_0000_FF04
        ),
        "amd_umc/event=0x0a,rdwrmask=2/": on_boxes(AMD, "amd_umc", 0x20A),
        "power/energy-pkg/": on_boxes(AMD, "power", 2),
    }
)
def test_perf_spellings_on_amd(rig, events, expected):
    assert plan(rig, AMD, events) == sorted(expected)


P_CORES, E_CORES = range(4), range(4, 8)
P_TYPE, E_TYPE = HYBRID.type("cpu_core"), HYBRID.type("cpu_atom")


def on_both(kind, config):
    """A generic event names its PMU in the upper half of config."""
    return [
        *on_cpus(P_CORES, kind, P_TYPE << 32 | config),
        *on_cpus(E_CORES, kind, E_TYPE << 32 | config),
    ]


@cases(
    {
        "instructions": on_both(HARDWARE, INSTRUCTIONS),
        "L1-dcache-load-misses": on_both(CACHE, 0x10000),
        "r00c4": on_cpus(P_CORES, P_TYPE, 0xC4) + on_cpus(E_CORES, E_TYPE, 0xC4),
        "cpu_core/mem-loads/": on_cpus(P_CORES, P_TYPE, 0x1CD, config1=3),
        "cpu_atom/mem-loads/": on_cpus(E_CORES, E_TYPE, 0x5D0, config1=3),
        "power/energy-psys/": on_boxes(HYBRID, "power", 5),
    }
)
def test_spellings_on_a_hybrid(rig, events, expected):
    assert plan(rig, HYBRID, events) == sorted(expected)


@pytest.mark.parametrize("target", ["cpu", "task"])
def test_a_hybrid_has_a_group_for_each_core_type(rig, target):
    machine = Machine(rig, HYBRID)
    params = {"system": True} if target == "cpu" else {"pid": rig.workload("gate").pid}
    machine.daemon.watch(**params, events="cycles,instructions")
    places = [(P_TYPE, P_CORES), (E_TYPE, E_CORES)]
    assert machine.groups() == sorted(
        [Counter(HARDWARE, kind << 32 | event, cpu, target=target) for event in (0, 1)]
        for kind, cpus in places
        for cpu in cpus
    )


@pytest.mark.parametrize(
    ("model", "name", "expected"),
    [
        (INTEL, "@memory", [("uncore_imc", 0x0F04), ("uncore_imc", 0x3004)]),
        (INTEL, "@energy", [("power", 2), ("power", 3)]),
        (AMD, "@memory", [("amd_umc", 0x10A), ("amd_umc", 0x20A)]),
        (AMD, "@energy", [("power", 2)]),
    ],
    ids=["intel-memory", "intel-energy", "amd-memory", "amd-energy"],
)
def test_the_shipped_sets_find_each_box_once(rig, model, name, expected):
    machine = Machine(rig, model)
    machine.daemon.watch(system=True, events=name)
    uncore = [counter for counter in machine.counters() if counter.type > RAW]
    assert uncore == sorted(c for row in expected for c in on_boxes(model, *row))


def test_spellings_of_one_uncore_event_and_watches_on_it_share_a_counter(rig):
    machine = Machine(rig, INTEL)
    spellings = [
        "uncore_imc/cas_count_read/",
        "uncore_imc/event=4,umask=0xf/",
        "imc/config=0x400f04/",
    ]
    machine.daemon.watch(system=True, events=spellings)
    machine.daemon.watch(system=True, events=spellings[0], per_socket=True)
    machine.daemon.watch(system=True, events=spellings[1], per_cpu=True)
    assert machine.counters() == sorted(on_boxes(INTEL, "uncore_imc", 0x0F04))


def test_the_mode_is_not_asked_of_pmus_that_have_none(rig):
    expected = [
        *core(0xC4, **USER),
        *core(0, kind=INTEL.type("msr")),
        *on_boxes(INTEL, "power", 2),
    ]
    assert plan(rig, INTEL, "r00c4,msr/tsc/,power/energy-pkg/", mode="user") == sorted(expected)


def test_more_events_than_a_box_has_counters_are_split_into_groups(rig):
    machine = Machine(rig, INTEL)
    machine.daemon.watch(system=True, events=[f"ubox/config={n}/" for n in range(1, 6)])
    expected = [c for n in range(1, 6) for c in on_boxes(INTEL, "uncore_ubox", n)]
    assert machine.counters() == sorted(expected)
    assert sorted(map(len, machine.groups())) == [1, 1, 2, 2, 2, 2]


def test_braces_make_a_group_and_software_events_stay_out_of_it(rig):
    machine = Machine(rig, INTEL)
    watch = machine.daemon.watch(system=True, cpus="2", events="r1,r2,r3,{r4,r5,faults}:u")
    groups = [[counter.config for counter in group] for group in machine.groups()]
    assert any({4, 5} <= set(group) for group in groups), groups
    assert sorted(map(len, groups)) in ([2, 3], [1, 4])
    assert [counter.excludes for counter in machine.counters()] == ["", "", "", "kh", "kh"]
    numbers = [event.get("group") for event in watch.header["events"]]
    assert numbers[3] == numbers[4] is not None and numbers[5] is None


@pytest.mark.needs("cgroup2")
def test_a_job_has_core_events_on_its_cpus_and_uncore_events_on_their_socket(rig):
    machine = Machine(rig, INTEL)
    machine.job("7", [1, 3, 5, 7], events="r00c4,power/energy-pkg/")
    until(lambda: machine.daemon.jobs.show("7")["totals"]["power/energy-pkg/"], "energy")
    assert machine.counters() == [
        *on_cpus([1, 3, 5, 7], RAW, 0xC4, target="cgroup"),
        Counter(INTEL.type("power"), 2, cpu=1),
    ]


@pytest.mark.parametrize(
    ("model", "counters"),
    [
        (INTEL, [("cpu", 8, 4)]),
        (AMD, [("cpu", 6, 3)]),
        (HYBRID, [("cpu_atom", 6, 3), ("cpu_core", 8, 4)]),
    ],
    ids=["intel", "amd", "hybrid"],
)
def test_the_budget_is_half_of_the_general_counters(rig, model, counters):
    status = Machine(rig, model).daemon.status()
    assert sorted((c["pmu"], c["general"], c["budget"]) for c in status["counters"]) == counters


@pytest.mark.parametrize(
    ("model", "cpu", "events"),
    [
        (INTEL, "GenuineIntel-6-6A-6", "r00c4:u,uncore_cha/event=0x35,umask=0xc817fe01/"),
        (AMD, "AuthenticAMD-25-11-1", "cpu/event=0x18e/,amd_l3/event=4/,amd_umc/event=10/"),
        (HYBRID, "GenuineIntel-6-9A-3", "cycles,cpu_atom/mem-loads/"),
    ],
    ids=["intel", "amd", "hybrid"],
)
def test_explain_tells_what_is_then_opened(rig, model, cpu, events):
    machine = Machine(rig, model)
    answer = machine.daemon.control.call("events.explain", events=events)
    assert answer["cpu"] == cpu
    told = [
        (code["type"], int(code["config"], 16), number, int(code["config1"], 16))
        for event in answer["events"]
        for code in event["encodings"]
        for number in host.parse_cpus(code["cpus"])
    ]
    machine.daemon.watch(system=True, events=events)
    assert sorted(told) == [counter[:4] for counter in machine.counters()]


def test_the_list_has_each_alias_once_for_its_family(rig):
    daemon = Machine(rig, INTEL, env={"HPCD_PMU_EVENTS": ""}).daemon
    listed = daemon.control.call("events.list", pattern="cas_count")["events"]
    assert sorted((event["name"], event["kind"]) for event in listed) == [
        ("uncore_imc/cas_count_read/", "uncore"),
        ("uncore_imc/cas_count_write/", "uncore"),
    ]
