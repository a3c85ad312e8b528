"""hpcctl report: where the time went, and the findings that go by it. The logs are made up."""

import re

import pytest
from harness import SECOND
from harness.cluster import Reporter, job_stream, names, usage
from harness.phases import sampled_command, sampled_job, seconds

MIB = 1 << 20
KINDS = ("computing", "kernel", "mpi", "openmp", "gpu", "io", "others", "idle", "unknown")
WORK = seconds(10, computing=1.8, mpi=0.2)
SPIN = seconds(10, computing=0.01, mpi=1.99)
ALONE = seconds(8, computing=1)
EVERYTHING = seconds(10, computing=3, kernel=1, mpi=1, openmp=1, gpu=0.5, gpu_asleep=0.5)
EVERYTHING = [second | {"blocked": 1, "queued": 1} for second in EVERYTHING]


@pytest.fixture
def report(rig):
    return Reporter(rig)


def shares(**known):
    return pytest.approx(dict.fromkeys(KINDS, 0) | known, abs=1e-6)


def program(**members):
    return {"programs": [{"name": "app", "cpu_ns": 60 * SECOND} | members]}


def test_the_cpus_given_are_divided(report):
    found = report.json(sampled_job(EVERYTHING, cpus=10))
    assert found["time"] == shares(**dict.fromkeys(KINDS[1:-1], 0.1), computing=0.3)
    basis = found["time_basis"]
    assert (basis["cpus"], basis["total_ns"], basis["sampled"]) == (10, 100 * SECOND, True)
    # Computing is 46% of 65 s of CPU time, and there are 400 samples.
    assert basis["uncertainty"] == pytest.approx(1.96 * (0.46 * 0.54 / 400) ** 0.5 * 0.65, rel=0.01)


def test_waits_count_only_as_far_as_cpus_stood_unused(report):
    blocked = report.json(sampled_job(seconds(10, computing=1.5, blocked=40)))
    assert blocked["time"] == shares(computing=0.75, io=0.25)
    queue = seconds(10, computing=1, queued=1)
    assert report.json(sampled_command(queue))["time"] == shares(computing=0.5, idle=0.5)
    crowded = report.json(sampled_command(queue, idle_cpu_ns=0))
    assert crowded["time"] == shares(computing=0.5, others=0.5)
    beyond = report.json(sampled_job(seconds(10, computing=2), allocated={"cpus": 1}))
    assert beyond["time"] == shares(computing=1)


def test_a_log_with_no_samples_gives_what_is_known(report):
    found = report.json(job_stream(busy=lambda *_: 0.5))
    assert found["time"] == shares(kernel=0.05, unknown=0.95)
    assert found["time_basis"]["uncertainty"] is None
    assert "Unknown: its threads were not sampled." in " ".join(report(job_stream()).out.split())
    assert report.json(job_stream(cpus=1)[:-1])["time"] is None


@pytest.mark.parametrize(("locale", "marks"), [("C", "#=MOGIx."), ("C.UTF-8", "█▓MOGIx░")])
@pytest.mark.parametrize("width", [40, 80])
def test_the_bar_fills_its_width_and_its_shares_add_up(report, locale, marks, width):
    env = {"LC_ALL": locale, "COLUMNS": str(width)}
    text = report(sampled_job(EVERYTHING, cpus=11), env=env).out
    bar, *rest = text.split("\n\n")[1].splitlines()[1:]
    assert (len(bar), "".join(dict.fromkeys(bar))) == (width, marks)
    assert sum(map(int, re.findall(r"(\d+)%", " ".join(rest)))) == 100
    assert max(map(len, rest)) <= width and "\033" not in text


@pytest.mark.parametrize(
    ("log", "finding", "words"),
    [
        (sampled_job(WORK + SPIN), "stalled", "From 10.0 s on, for 10.0 s"),
        (sampled_job(SPIN, running=True), "stalled", "so far, it neither"),
        (sampled_command(WORK + SPIN, exit_status=124), "stalled", "1.99 CPUs spinning in MPI"),
        (sampled_job(WORK + seconds(15) + seconds(1, kernel=0.3)), "stalled", "threads slept"),
        (sampled_job(WORK + seconds(15) + seconds(6, kernel=0.02)), "stalled", "for 15.0 s"),
        (sampled_job(WORK + seconds(10, blocked=2)), "stalled", "blocked in the kernel"),
        (sampled_job(WORK + seconds(9, computing=1, mpi=1) + WORK), "serial-phase", "spun in MPI"),
        (sampled_job(ALONE + WORK + ALONE), "serial-phase", "and for 8.00 s from 18.0 s"),
        (
            sampled_command(
                ALONE + seconds(9, computing=4), cpus=64, **program(threads=4, processes=1)
            ),
            "serial-phase",
            "For 8.00 s from its start, only one of 4 CPUs",
        ),
        (sampled_job(seconds(10, computing=1.2, openmp=0.8)), "openmp-wait", "for 40% of"),
        (sampled_command(seconds(9, computing=1.3, openmp=0.1)), "openmp-wait", "another 30%"),
        (
            sampled_job(seconds(10, kernel=0.1, blocked=0.9, write_bytes=MIB, write_calls=256)),
            "io-wait",
            "about 90% of its time",
        ),
        (
            sampled_command(seconds(9, computing=0.3, kernel=0.7, read_bytes=8e6, read_calls=1e6)),
            "small-io",
            "9,000,000 reads of 8 B",
        ),
        (sampled_command(seconds(9, computing=2, queued=6)), "oversubscription", "75% of"),
        (sampled_command(seconds(9, computing=1, queued=1), idle_cpu_ns=0), "contention", "50%"),
    ],
)
def test_one_cause_gives_one_finding(report, log, finding, words):
    found = report.json(log)
    assert names(found) == [finding]
    assert words in found["findings"][0]["evidence"]


STREAM = {"kernel": 0.3, "blocked": 0.7, "read_bytes": 300 * MIB, "read_calls": 300}
PIPES = {"computing": 1.2, "kernel": 0.8, "queued": 0.9, "read_bytes": 4e8, "read_calls": 1e5}


@pytest.mark.parametrize(
    "log",
    [
        pytest.param(sampled_job(seconds(2, computing=1) + WORK * 2), id="start-up"),
        pytest.param(sampled_job(seconds(10, **STREAM), cpus=1), id="stream"),
        pytest.param(sampled_job(seconds(10, **PIPES)), id="pipeline"),
        pytest.param(
            sampled_job(seconds(10, computing=1.96, kernel=0.04, write_bytes=1e5, write_calls=1e4)),
            id="cheap-small-writes",
        ),
        pytest.param(sampled_command(ALONE, cpus=64), id="serial-on-a-login-node"),
        pytest.param(
            sampled_command(seconds(9, computing=2) + ALONE, **program(threads=40, processes=40)),
            id="build",
        ),
        pytest.param(sampled_job(seconds(4)), id="brief-job"),
        pytest.param(
            sampled_job(seconds(10) + WORK + seconds(20), waiting_ns=30 * SECOND), id="held"
        ),
        pytest.param(sampled_job(WORK + seconds(20), suspended_ns=20 * SECOND), id="suspended"),
        pytest.param(
            sampled_job(WORK + seconds(20, computing=0.001), suspended_ns=20 * SECOND),
            id="suspended-with-a-trace",
        ),
    ],
)
def test_a_healthy_run_that_looks_odd_gets_no_finding(report, log):
    assert report.json(log)["findings"] == []


@pytest.mark.parametrize(
    ("logs", "finding"),
    [
        ([sampled_command(WORK + SPIN)], "stalled"),
        ([sampled_job(WORK + SPIN + WORK)], "stalled"),
        ([sampled_job(seconds(20, computing=0.03, mpi=1.97))], "stalled"),
        ([sampled_job(WORK + SPIN), sampled_job(WORK + WORK, "n2")], "stalled"),
        ([sampled_job(seconds(20, computing=1, mpi=1))], "serial-phase"),
        ([sampled_job((WORK[:2] + seconds(4, computing=1, mpi=1)) * 6)], "serial-phase"),
    ],
    ids=["ended-well", "went-on", "talks", "another-node-works", "always-uneven", "uneven-steps"],
)
def test_what_only_resembles_a_finding_passes(report, logs, finding):
    assert finding in names(report.json(*logs), "passed")


def test_a_finding_has_its_time_its_cost_and_what_it_explains(report):
    hosts = [sampled_job(WORK + seconds(20), "n1"), sampled_job(WORK + seconds(20), "n2")]
    (stall,) = report.json(*hosts)["findings"]
    assert (stall["start_ns"], stall["length_ns"]) == (10 * SECOND, 20 * SECOND)
    assert (stall["cost_ns"], stall["explains"]) == (80 * SECOND, ["idle-cpus"])


def test_two_causes_at_different_times_give_two_findings(report):
    log = sampled_job(WORK + seconds(14, computing=1, mpi=1) + SPIN)
    assert names(report.json(log)) == ["stalled", "serial-phase"]


def test_findings_are_ranked_by_cost_and_a_small_cause_hides_no_large_one(report):
    log = sampled_job(seconds(20, computing=2) + seconds(10), cpus=16)
    log[-1]["usage"]["major_faults"] = 10**6
    found = report.json(log)["findings"]
    assert [(f["finding"], f["cost_ns"]) for f in found] == [
        ("idle-cpus", 440 * SECOND),
        ("stalled", 160 * SECOND),
        ("paging", None),
    ]


def test_a_job_that_other_work_kept_from_one_cpu_is_not_blamed(report):
    stalls = usage(10 * SECOND, cpu_some_ns=5 * SECOND, cpu_full_ns=5 * SECOND)
    rows = [{"cpu": 0, "counts": {"task-clock": 10 * SECOND}}]
    log = sampled_job(seconds(10, computing=1, queued=1), usage=stalls, cpu_totals=rows)
    assert names(report.json(log)) == ["contention"]


def test_a_stall_names_the_command_that_shows_where_it_is(report):
    for log, target in (
        (sampled_job(SPIN, running=True), "--job 7"),
        (sampled_job(SPIN, running=True, job="7;x"), "--job ID"),
        (sampled_command(WORK + SPIN, exit_status=124), "--pid PID"),
    ):
        assert report.json(log)["findings"][0]["command"] == f"hpcctl threads {target}"


def test_a_command_is_judged_sooner_than_a_job(rig, report):
    assert names(report.json(sampled_command(seconds(3)))) == ["idle-cpus"]
    (rig.folder / "site").write_text("min_elapsed = 1s\n")
    assert names(report.json("--thresholds", "site", sampled_job(seconds(3)))) == ["idle-cpus"]


def test_time_that_may_be_a_librarys_passes_no_check(report):
    log = sampled_job(seconds(10, computing=2), time_unchecked="it may be static")
    doubted = [c["finding"] for c in report.json(log)["unchecked"] if "static" in c["why"]]
    assert {"stalled", "serial-phase", "openmp-wait"} <= set(doubted)
    assert "may be waiting: it may be static." in " ".join(report(log).out.split())


@pytest.mark.parametrize(
    "phases",
    [
        [],
        {"stretch_ns": 0, "span_ns": 5},
        {"stretch_ns": 1, "span_ns": 10**18},
        {"stretch_ns": 1e300, "span_ns": 1e300, "measured": {"time.mpi_ns": {"values": [-1, "x"]}}},
    ],
)
def test_damaged_phases_leave_the_whole_as_it_is(report, phases):
    log = sampled_job(WORK, phases=phases)
    assert report.json(log)["time"] == shares(computing=0.9, mpi=0.1)
    assert "Where the time went" in report("--html", "-", log).out


def test_a_course_that_lacks_some_cpu_time_shows_no_stall(report):
    log = sampled_job(WORK * 3)
    for column in log[-1]["phases"]["measured"].values():
        del column["values"][20:]
    assert "stalled" in names(report.json(log), "unchecked")


def test_a_site_adds_a_link(rig, report):
    link = "https://hpc.example.org/help?a=1&b=2#idle"
    (rig.folder / "site").write_text(f'idle_cpus_link = "{link}"\n')
    asked = ("--thresholds", "site", job_stream(busy=lambda *_: 0, usage=usage(0)))
    assert report.json(*asked)["findings"][0]["link"] == link
    assert f"See:  {link}\n" in report(*asked).out
    assert f'href="{link.replace("&", "&amp;")}"' in report("--html", "-", *asked).out.replace(
        "#38", "amp"
    )
    (rig.folder / "site").write_text("idle_cpus_link = javascript:alert(1)\n")
    assert "takes an https:// or http:// address" in report(*asked, status=1).err


@pytest.mark.parametrize(
    ("read", "limit", "expected"), [(0, 8, True), (2, 8, False), (2, 0.6, True)]
)
def test_memory_that_fills_with_its_input_is_no_leak(report, read, limit, expected):
    growth = {"span_ns": 20 * SECOND, "from_bytes": 100 * MIB, "to_bytes": 500 * MIB}
    memory = {"node_bytes": int(limit * 1024 * MIB), "growth": growth}
    log = sampled_command(seconds(20, computing=1, read_bytes=read * MIB), memory=memory)
    assert names(report.json(log)) == ["memory-growth"] * expected


def test_memory_that_was_read_too_seldom_is_listed_as_not_checked(report):
    log = sampled_job(WORK * 2, memory={"growth": None})
    assert "memory-growth" in names(report.json(log), "unchecked")


def test_time_that_is_sampled_late_makes_no_parallel_phase(report):
    late = seconds(1, computing=1.8, mpi=1.2)
    found = report.json(sampled_job(late + seconds(10, computing=1.2, mpi=0.8)))
    assert "serial-phase" not in names(found)


def test_other_work_leaves_the_checks_of_io_in_doubt(report):
    calls = {"write_calls": 50_000, "write_bytes": 800_000}
    course = seconds(10, computing=0.1, kernel=0.15, queued=0.75, **calls)
    found = report.json(sampled_command(course, cpus=1, idle_cpu_ns=0))
    assert "small-io" in names(found, "unchecked"), found
