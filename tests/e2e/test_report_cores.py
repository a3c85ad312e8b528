"""hpcctl report: top-down shares, the roofline, memory-bound and unvectorised."""

import math
import re

import pytest
from harness import SECOND, Machine
from harness.archive import Archive
from harness.cluster import Reporter, job_stream, names
from harness.counted import with_counts
from harness.models import SERVERS
from harness.phases import sampled_job, seconds

BOTH = ["memory-bound", "unvectorised"]
# The jobs here have one of its sockets for a minute.
CEILINGS = {"flops_dp": 4e11, "flops_sp": 8e11, "memory_bandwidth": 1e11, "cores": 8, "sockets": 2}
CPU_NS = 240 * SECOND
INSTRUCTIONS = 4 * CPU_NS
PLANS = {}


@pytest.fixture
def report(rig):
    return Reporter(rig)


@pytest.fixture
def plan_of(rig):
    def plan(cpu, events="@roofline,@topdown"):
        if (cpu, events) not in PLANS:
            control = Machine(rig, SERVERS[cpu]).daemon.control
            PLANS[cpu, events] = control.call("events.explain", events=[events], target="job")
        return PLANS[cpu, events]

    return plan


@pytest.fixture
def job(plan_of):
    """On Sapphire Rapids. `scalar` and `vector` are shares of the instructions."""
    plan = plan_of("sapphire-rapids")

    def made(host="n1", *, memory=0.1, scalar=0.01, vector=0.25, gb_s=5, mpi=0, **summary):
        shares = {"all": 1, "retiring": 0.8 - memory, "wasted": 0.04, "frontend": 0.06}
        shares |= {"backend": memory + 0.1, "memory": memory, "heavy": 0.01, "latency": 0.02}
        counts = {f"{name}_slots": 1e12 * share for name, share in shares.items()}
        counts |= {"fp_x1": scalar * INSTRUCTIONS, "fp_x8": vector * INSTRUCTIONS}
        counts |= {"dram_reads": gb_s * 60e9 / 64} | summary.pop("counts", {})
        stream = sampled_job(
            seconds(60, computing=4 - 4 * mpi, mpi=4 * mpi), host, cpus=4, ipc=summary.pop("ipc", 2)
        )
        return with_counts(stream, plan, counts, **{"ceilings": CEILINGS} | summary)

    made.in_turns = lambda share: {e["name"]: share for e in plan["events"] if "group" in e}
    return made


def check(report, name, kind="findings"):
    return next(check for check in report[kind] if check["finding"] == name)


def prose(process):
    return " ".join(process.out.split())


@pytest.mark.parametrize("how", [{}, {"scalar": 0, "vector": 0}, {"scalar": 0.05, "vector": 0}])
def test_a_healthy_or_integer_job_passes(report, job, how):
    found = report.json(job(**how))
    assert names(found) == []
    assert set(BOTH) <= set(names(found, "passed"))


def test_a_job_without_those_sets_is_told_nothing_of_them(report):
    found = report.json(job_stream())
    assert not {"topdown", "roofline"} & found.keys()
    assert not set(BOTH) & {*names(found, "passed"), *names(found, "unchecked")}


def test_the_figures(report, job):
    stream = job(scalar=0)
    found = report.json(stream)
    expected = {"retiring": 0.7, "backend_bound": 0.2, "memory_bound": 0.1, "core_bound": 0.1}
    expected |= {"smt_contention": None, "nodes": 1, "estimate": False, "unknown": None}
    assert expected.items() <= found["topdown"].items()
    roofline = found["roofline"]
    assert [roofline[k] for k in ("flops", "memory_bandwidth", "arithmetic_intensity")] == [
        *(32e9, 5e9, 6.4)
    ]
    assert roofline["ceilings"] == {
        "flops_dp": 2e11,
        "flops_sp": 4e11,
        "memory_bandwidth": 5e10,
        "at_least": False,
        "precision": "double",
        "flops_use": 0.16,
        "memory_use": 0.1,
        "limit": "arithmetic",
    }
    text = prose(report(stream))
    assert "20% 10% on memory, 10% in the core" in text
    assert "16% 32.0 GFLOP/s of 200 GFLOP/s (double)" in text
    assert "6.4 FLOP a byte, at which arithmetic sets the limit" in text


@pytest.mark.parametrize(
    ("how", "evidence", "advice", "lost"),
    [
        ({"memory": 0.6}, "lost 60% of their slots", "waits for each access", 0.6),
        ({"memory": 0.3, "gb_s": 45}, "45.0 GB/s, which is 90% of", "More cores", 0.3),
        ({"memory": 0.6, "ceilings": None}, "traffic was 5.00 GB/s.", "block loops", 0.6),
        ({"memory": 0.7, "mpi": 0.2}, "lost 70%", "waits for each access", 0.5),
    ],
)
def test_memory_bound(report, job, how, evidence, advice, lost):
    found = report.json(job(**how))
    assert names(found) == ["memory-bound"]
    (finding,) = found["findings"]
    assert evidence in finding["evidence"] and advice in finding["next"]
    assert finding["cost_ns"] == pytest.approx(lost * CPU_NS)


def test_unvectorised(report, job):
    (finding,) = report.json(job(scalar=0.38, vector=0.02))["findings"]
    assert re.search("was 38% of its instructions, and only 5% ", finding["evidence"])
    assert (finding["finding"], finding["cost_ns"]) == (
        "unvectorised",
        pytest.approx(0.38 * CPU_NS),
    )


def test_vectors_would_not_help_a_job_that_waits_for_memory(report, job):
    (finding,) = report.json(job(memory=0.7, scalar=0.05, vector=0, ipc=0.3))["findings"]
    assert (finding["finding"], finding["explains"]) == (
        "memory-bound",
        ["low-ipc", "unvectorised"],
    )


def test_waiting_in_mpi_is_neither(report, job):
    found = report.json(job(memory=0.7, scalar=0.2, vector=0, mpi=0.6))
    assert all("MPI" in check(found, name, "unchecked")["why"] for name in BOTH)
    found = report.json(job(memory=0.45, mpi=0.4))
    assert "may have been in MPI" in check(found, "memory-bound", "unchecked")["why"]


def test_estimates_are_judged_if_each_had_enough_time(report, job):
    found = report.json(job(memory=0.6, coverage=job.in_turns(0.1) | {"cycles": 0.1}))
    assert "lost about 60%" in check(found, "memory-bound")["evidence"]
    assert found["topdown"]["estimate"] and found["roofline"]["estimate"]
    assert "low-ipc" in names(found, "passed")
    found = report.json(job(memory=0.6, scalar=0.4, vector=0, coverage=job.in_turns(0.01)))
    assert all("too little time" in check(found, name, "unchecked")["why"] for name in BOTH)


def test_a_start_too_brief_for_every_group_s_turn_spoils_nothing(report, job):
    def outcome(coverage):
        stream = job(memory=0.6, incomplete=["not-scheduled"], coverage=coverage)
        return names(report.json(stream))

    assert outcome(job.in_turns(0.5)) == ["memory-bound"]
    assert outcome(job.in_turns(0.1)) == outcome(job.in_turns(0.5) | {"all_slots": 0.3}) == []


@pytest.mark.parametrize(
    ("how", "why"),
    [
        ({"incomplete": ["paused"]}, "lack a part of the run"),
        ({"counts": {"backend_slots": None}}, "lack a part of the run"),
        ({"counts": {"memory_slots": 2e12}}, "do not add up"),
    ],
)
def test_unsound_counts_give_no_figure_and_no_verdict(report, job, how, why):
    stream = job(memory=0.6, **how)
    found = report.json(stream)
    assert why in check(found, "memory-bound", "unchecked")["why"]
    assert (found["topdown"]["memory_bound"], found["topdown"]["nodes"]) == (None, 0)
    assert re.search(f"Not known: [^.]*{why}", prose(report(stream)))


def test_a_shared_socket_costs_only_the_traffic(report, job):
    found = report.json(job(memory=0.6, gb_s=45, incomplete=["shared-socket"]))
    assert "DRAM" not in check(found, "memory-bound")["evidence"]
    roofline = found["roofline"]
    assert (roofline["arithmetic_intensity"], roofline["ceilings"]["limit"]) == (None, None)
    assert roofline["flops"] > 0 and "sockets to itself" in roofline["memory_unknown"]


def test_a_ceiling_from_a_busy_node_proves_nothing(report, job):
    stream = job(gb_s=45, ceilings=CEILINGS | {"at_least": True})
    assert names(report.json(stream)) == []
    assert "the true ones may be higher" in prose(report(stream))


def test_traffic_far_above_the_ceiling_proves_nothing(report, job):
    assert names(report.json(job(gb_s=65))) == ["memory-bound"]
    assert names(report.json(job(gb_s=105))) == []


def test_level_1_alone_can_pass_but_needs_the_traffic_to_find(report, plan_of):
    def grace(stalled, gb_s):
        counts = {"stalled": stalled * 8e11, "unused": stalled * 8e11, "issued": 9, "retired": 9}
        counts |= {f"{k}.cycles": 1e11 for k in ("stalled", "unused", "undelivered", "mispredicts")}
        counts |= {"dram_reads": gb_s * 30e9 / 32, "dram_writes": gb_s * 30e9}
        return report.json(with_counts(job_stream(), plan_of("grace"), counts, ceilings=CEILINGS))

    assert "memory-bound" in names(grace(0.2, 5), "passed")
    assert "whether on memory" in check(grace(0.7, 5), "memory-bound", "unchecked")["why"]
    assert "80% of the most" in check(grace(0.7, 40), "memory-bound")["evidence"]


def test_a_cpu_without_the_events_is_not_checked(report, plan_of):
    found = report.json(with_counts(job_stream(), plan_of("zen3"), {"fp_ops": 60e9}))
    assert all("CPUs that have the events" in check(found, n, "unchecked")["why"] for n in BOTH)
    assert found["roofline"]["flops"] == 1e9


def test_a64fx_has_a_roofline_from_its_cores_events(report, plan_of):
    counts = {"fp_fixed_ops": 60e9, "fp_scalable_ops": 120e9, "l2_write_backs": 60e6}
    counts |= {"l2_refills": 600e6, "l2_late_demands": 120e6, "l2_late_prefetches": 60e6}
    stream = with_counts(job_stream(incomplete=["shared-socket"]), plan_of("a64fx"), counts)
    roofline = report.json(stream)["roofline"]
    assert (roofline["flops"], roofline["memory_bandwidth"]) == (9e9, 256 * 8e6)


def test_the_site_sets_the_thresholds(rig, report, job):
    site = rig.folder / "report.conf"
    site.write_text("memory_bound = off\nunvectorised = 99%\nunvectorised_scalar = 0.5%\n")
    assert names(report.json("--thresholds", site, job(memory=0.6, gb_s=45))) == ["unvectorised"]


def test_many_nodes_from_the_archive(rig, report, job):
    archive = Archive(rig.folder / "archive")
    parts = [archive.add(job(f"n{i}", memory=0.5 + i / 10 if i < 2 else 0.1)) for i in range(7)]
    parts.append(archive.add(job("n7", incomplete=["paused"])))
    found = report.json(*parts)
    finding = check(found, "memory-bound")
    assert finding["evidence"].startswith("On 2 of 8 nodes, most of all n1: ")
    assert finding["cost_ns"] == pytest.approx(1.1 * CPU_NS)
    assert "nothing was found on 7 of 8" in check(found, "unvectorised", "unchecked")["why"]
    assert found["topdown"]["memory_bound"] == pytest.approx(1.6 / 7)
    assert (found["roofline"]["nodes"], found["roofline"]["ceilings"]["flops_dp"]) == (7, 14e11)


def test_the_page_puts_the_run_in_its_place_under_the_roof(report, job):
    def numbers(pattern):
        return [float(number) for number in re.search(pattern, page).groups()]

    page = report("--html", "-", job(scalar=0)).out
    x0, y0, ridge, peak = numbers(r'class="roof double" d="M(\S+) (\S+)L(\S+) (\S+)H')
    ridge_sp, peak_sp = numbers(r'class="roof single" d="M\S+ \S+L(\S+) (\S+)H')
    x, y = numbers(r'class="run" cx="(\S+)" cy="(\S+)"')
    assert x0 < ridge and y0 > peak
    # The two roofs are a factor of 2 apart, which gives both axes' scales.
    assert (x - ridge) / (ridge_sp - ridge) == pytest.approx(math.log2(6.4 / 4), abs=0.02)
    assert (y - peak) / (peak_sp - peak) == pytest.approx(math.log2(0.16), abs=0.02)

    page = report("--html", "-", job(ceilings=None)).out
    assert 'class="run"' in page and 'class="roof ' not in page and "hpcctl selftest" in page
    page = report("--html", "-", job(incomplete=["shared-socket"])).out
    assert 'class="level"' in page and 'class="run"' not in page
    assert '<svg class="roofline' not in report("--html", "-", job(scalar=0, vector=0)).out
