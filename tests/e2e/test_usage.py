"""hpcctl usage: its figures, on archives with known answers."""

import csv
import itertools
import random
import re
from pathlib import Path

import pytest
from harness import ALICE, BOB, SECOND
from harness.archive import as_lines, part
from harness.archiving import Node
from harness.cluster import Reporter, names
from harness.usage import DAY_S, GIB, HOUR_S, Usage

HOUR = HOUR_S * SECOND
KWH_UJ = 3_600_000_000_000
MANUAL = Path(__file__).parents[2] / "docs" / "reference" / "usage.md"


@pytest.fixture
def usage(rig):
    return Usage(rig)


def amounts(row, resource="cpu"):
    unit = "gib_hours" if resource == "memory" else "hours"
    return tuple(row[f"{resource}_{amount}_{unit}"] for amount in ("given", "used", "wasted"))


def gpu(use, **more):
    return {
        "uuid": f"GPU-{use}",
        "given": True,
        "watched_ns": HOUR,
        "use_ns": HOUR,
        "use": use,
    } | more


def programs(**hours):
    return [{"name": name, "cpu_ns": int(share * HOUR)} for name, share in hours.items()]


def test_each_grouping_has_the_known_sums(usage):
    usage.job(
        1,
        [1, 0.5],
        hosts=["n1", "n2"],
        labels={"account": "chem", "partition": "wide", "user": "ada-7"},
        measured={"energy.cpu_uj": KWH_UJ},
        programs=programs(lmp=0.75, gzip=0.25),
    )
    usage.job(
        20002,
        0.25,
        end_s=DAY_S,
        owner=BOB.uid,
        labels={"account": "chem", "partition": "gpu"},
        memory=(3, 4),
        measured={"energy.cpu_uj": KWH_UJ, "gpu.energy_uj": 2 * KWH_UJ},
        gpus=[gpu(0.5), gpu(0)],
        programs=programs(lmp=0.995, bash=0.005),
    )
    expected = {
        "user": {BOB.uid: (4, 1, 3), ALICE.uid: (8, 6, 2)},
        "account": {"chem": (12, 7, 5)},
        "partition": {"gpu": (4, 1, 3), "wide": (8, 6, 2)},
        "node": {"n1": (8, 5, 3), "n2": (4, 2, 2)},
        "program": {"lmp": (10, 5.5, 4.5), "gzip": (2, 1.5, 0.5)},
        "job": {"20002": (4, 1, 3), "1": (8, 6, 2)},
    }
    for by, rows in expected.items():
        answer = usage.json("--by", by)
        key = "uid" if by == "user" else by
        assert [(row[key], amounts(row)) for row in answer["rows"]] == list(rows.items())
        total = answer["total"]
        assert (total["jobs"], total["energy_kwh"], total["inexact"]) == (2, 5, "")
        assert (amounts(total), amounts(total, "memory")) == ((12, 7, 5), (12, 5, 7))
        assert amounts(total, "gpu") == (2, 0.5, 1.5)
        assert total["findings"] == {"idle-cpus": 1, "memory-unused": 1, "idle-gpu": 1}
        assert answer["complete"]
        fields = {
            re.sub(r"^jobs_\w+?_(used|given)", r"jobs_R_\1", name) for name in answer["rows"][0]
        }
        assert [name for name in {*fields, *answer} if f"`{name}`" not in MANUAL.read_text()] == []
    assert "~energy_kwh" in usage.rows("program")["gzip"]["inexact"].split()
    assert list(usage.rows("user", "--sort", "memory")) == [ALICE.uid, BOB.uid]
    for option, name, jobs in [
        ("--user", "ada-7", {"1": (8, 6, 2)}),
        ("--user", BOB.uid, {"20002": (4, 1, 3)}),
        ("--partition", "gpu", {"20002": (4, 1, 3)}),
        ("--node", "n2", {"1": (4, 2, 2)}),
        ("--program", "gzip", {"1": (2, 1.5, 0.5)}),
        ("--account", "none", {}),
    ]:
        own = usage.json("--by", option[2:], option, name)
        assert [amounts(row) for row in own["rows"]] == list(jobs.values())
        assert [amounts(own["total"])] == (list(jobs.values()) or [(0, 0, 0)])
        assert {job: amounts(row) for job, row in usage.rows("job", option, name).items()} == jobs
    first = usage.json("--by", "job", "-n", 1)
    assert (len(first["rows"]), first["rows_left_out"], first["total"]["jobs"]) == (1, 1, 2)


def test_a_job_has_the_figures_of_its_report(rig, usage):
    held = {"waiting_ns": 600 * SECOND, "suspended_ns": 300 * SECOND, "missed_cpu_ns": 7 * SECOND}
    energy = {"energy.cpu_uj": 1234567890, "energy.memory_uj": 98765432}
    usage.job(
        7, [0.7, 0.1, 0.3], hosts=["n1", "n2", "n3"], measured=energy, gpus=[gpu(0.3)], **held
    )
    report = Reporter(rig).json(usage.archive.path)
    row = usage.rows("job")["7"]
    assert row["cpu_used_hours"] == pytest.approx(report["cpu"]["time_ns"] / HOUR)
    assert row["cpu_given_hours"] == report["cpu"]["given"] * 0.75
    assert row["memory_used_gib_hours"] == 3 * report["memory"]["needed_bytes"] / GIB * 0.75
    assert row["gpu_use"] == pytest.approx(report["gpus"]["use"])
    assert row["energy_kwh"] == pytest.approx(report["energy"]["total_j"] / 3.6e6)
    assert set(row["findings"]) == set(names(report)) >= {"uneven-nodes"}


def test_what_is_unknown_distorts_nothing(usage):
    usage.job(1)
    usage.job(2, 1, memory=(9, None), allocated={"gpus": "0,1"}, confined=False, owner=BOB.uid)
    usage.job(3, owner=None, measured_at_least=["memory.needed_bytes"], allocated={"cpus": 1})
    rows, answer = usage.rows("user"), usage.json()
    assert amounts(rows[BOB.uid]) == (None, 4, None)
    assert amounts(rows[BOB.uid], "memory") == (None, 9, None)
    assert amounts(rows[BOB.uid], "gpu") == (2, None, None)
    assert (amounts(rows[ALICE.uid], "gpu"), rows[ALICE.uid]["inexact"]) == ((0, 0, 0), "")
    assert amounts(rows[None]) == (1, 2, 0)
    assert rows[None]["inexact"] == ">=memory_used_gib_hours <=memory_wasted_gib_hours >=memory_use"
    total = answer["total"]
    assert (amounts(total), total["cpu_use"]) == ((5, 8, 2), 0.6)
    assert (amounts(total, "gpu"), total["energy_kwh"]) == ((2, None, None), None)
    assert {">=cpu_given_hours", "~memory_wasted_gib_hours"} <= set(total["inexact"].split())
    assert (total["jobs_cpu_given_unknown"], total["jobs_energy_used_unknown"]) == (1, 3)
    text = usage().out
    assert "at least 5.00 hours given, 8.00 used" in text
    assert "CPU: for 1 job some or all of what was given is unknown." in text
    assert re.search(rf"^{BOB.uid} +1 +\? +4.00 +\? ", text, re.M)


def test_a_node_that_the_job_never_used_is_wasted(usage):
    allocated = {"cpus": 4, "nodes": 2, "memory_bytes": 4 * GIB, "time_limit_ns": 9 * HOUR}
    never = {"totals": {}, "usage": None, "waiting_ns": HOUR, "incomplete": ["no-cgroup"]}
    usage.job(1, 0.25, allocated=allocated)
    usage.job(1, 0, hosts=["n2"], allocated=allocated | {"gpus": "0"}, **never)
    usage.job(2, 0, hosts=["n3"], **never)
    rows = usage.rows("node")
    assert [amounts(rows[node]) for node in ("n2", "n3")] == [(4, 0, 4), (4, None, None)]
    assert (amounts(rows["n2"], "memory"), amounts(rows["n2"], "gpu")) == ((4, 0, 4), (1, 0, 1))
    assert {"unused-nodes", "time-unused"} <= set(rows["n2"]["findings"])


@pytest.mark.needs("cgroup2", "root", "cc")
def test_a_real_job_goes_from_the_daemon_to_its_row(rig, usage):
    node, cgroup = Node(rig), rig.cgroup("job")
    node.daemon.jobs.start("9", cgroup, uid=ALICE.uid, allocated_cpus=2, labels={"account": "a"})
    node.daemon.jobs.work(cgroup, 1000)
    node.daemon.jobs.stop("9")
    node.archive()
    row = usage.rows("account", "--archive", node.dir, "--since", "1d", user=ALICE)["a"]
    report = Reporter(rig).json(node.dir)
    assert row["cpu_used_hours"] * HOUR == pytest.approx(report["cpu"]["time_ns"], rel=1e-5)
    assert row["cpu_used_hours"] > 0


def test_adjacent_periods_add_up_wherever_they_are_cut(usage):
    midnight = DAY_S // 2
    ends = [midnight + day * DAY_S + offset for day in range(4) for offset in (-1, 0, 5000)]
    for n, end_s in enumerate(ends):
        usage.job(n, end_s=end_s, length_s=2**n * HOUR_S)
    for cuts in ([0, 9 * DAY_S], [0, midnight, midnight + 2 * DAY_S, 9 * DAY_S], ends[2::3]):
        for period in itertools.pairwise(cuts):
            hours = sum(2**n for n, end_s in enumerate(ends) if period[0] <= end_s < period[1])
            answer = usage.json("--by", "node", period=period)
            assert amounts(answer["total"]) == (4 * hours, 2 * hours, 2 * hours)
            assert amounts(answer["rows"][0]) == amounts(answer["total"])


def test_the_forms_of_a_time(usage):
    december = usage.json("--since", "2020-12", "--until", "2021-01-01")
    assert (december["since_us"], december["until_us"]) == (1606780800 * 10**6, 1609459200 * 10**6)
    days = usage.json("--since", "7d", "--until", "2d")
    assert days["until_us"] - days["since_us"] == 5 * DAY_S * 10**6
    assert usage("--since", "1d").out.splitlines()[1].startswith("0 jobs")


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (("--by", "qos"), 2, "user, account, partition, program, node or job"),
        (("--since", "soon"), 2, "as in 30d"),
        (("--since", "1d", "--until", "2d"), 2, "the period is empty"),
        (("--by", "node", "--program", "x"), 2, "not by both"),
        (("--user", "nobody-at-all"), 1, "there is no user 'nobody-at-all'"),
        (("--archive", "absent"), 1, "there is no archive at"),
    ],
)
def test_bad_requests(usage, args, status, words):
    assert words in usage(*args, status=status).err


def test_requeues_and_parts_that_come_late(usage):
    two = {"allocated": {"cpus": 4, "nodes": 2}}
    usage.job(5, hosts=["n1", "n2"], end_s=-DAY_S)
    usage.job(5, labels={"restarts": "1"}, **two)
    usage.archive.age()
    answer = usage.json("--by", "job")
    assert [(row["run"], amounts(row)) for row in answer["rows"]] == [
        (1, (8, 4, 4)),
        (2, (4, 2, 2)),
    ]
    assert (answer["complete"], answer["total"]["jobs_incomplete"]) == (False, 1)
    assert ">=cpu_given_hours >=cpu_used_hours >=cpu_wasted_hours" in answer["total"]["inexact"]
    usage.job(5, hosts=["n3"], labels={"restarts": "1"}, **two)
    answer = usage.json()
    assert answer["complete"]
    assert (answer["total"]["jobs"], amounts(answer["total"])) == (2, (16, 8, 8))


def test_one_owner_cannot_wreck_the_rows_of_others(usage):
    shared = {"labels": {"account": "chem", "user": "root"}}
    usage.job(1, **shared)
    usage.job(2, owner=BOB.uid, allocated={"cpus": 2**62}, **shared)
    usage.job(3, owner=BOB.uid, measured={"energy.cpu_uj": 2**63 - 1}, **shared)
    usage.job(4, owner=BOB.uid, elapsed_ns=2**63 - 1, **shared)
    (forged,) = usage.job(5, **shared)
    usage.archive.put("5", BOB.uid, forged.name, forged.read_bytes())
    forged.unlink()
    usage.archive.put("1", BOB.uid, "n1.x.jsonl.zst", b"damaged")
    answer = usage.json("--by", "account")
    assert [amounts(row) for row in answer["rows"]] == [(4, 2, 2)]
    assert (answer["passed_over"], answer["complete"]) == (5, False)
    assert f"{BOB.uid}/0/1/n1.x.jsonl.zst: it is damaged" in " ".join(answer["notes"])
    assert usage.json("--user", ALICE.uid)["complete"]
    assert usage.rows("user")[ALICE.uid]["user"] == str(ALICE.uid)


def test_odd_values_in_any_member_leave_other_rows_alone(usage):
    usage.job(1)
    odd = (-1, 2**63 - 1, 1e308, "x", [None, {"use": 1e308, "cpu_ns": 1e308, "name": 1}] * 2)
    measured = {"memory.needed_bytes": GIB, "memory.limit_bytes": GIB, "energy.cpu_uj": 1}
    more = {"gpus": [], "programs": [], "memory": {}, "waiting_ns": 0, "allocated": {"cpus": 1}}
    ids = itertools.count(2)
    for member, value in itertools.product(part(measured=measured, **more)[-1], odd):
        job = str(next(ids))
        header, *_, summary = part(job=job, owner=BOB.uid, measured=measured, ticks=1, **more)
        inner = summary[member]
        summary[member] = dict.fromkeys(inner, value) if isinstance(inner, dict) else value
        usage.archive.put(job, BOB.uid, "n1.x.jsonl", as_lines([header, summary]))
    always = ("--since", "1970-01-02", "--until", "2200-01")
    assert amounts(usage.rows("user", *always)[ALICE.uid]) == (4, 2, 2)
    for by in ("program", "node", "job"):
        assert not re.search(r"\b(nan|inf)\b", usage("--by", by, "--html", "-", *always).out)


def stragglers(usage, partition):
    rows = usage.rows("node", "--partition", partition).values()
    return {row["node"]: row["straggler"] for row in rows if row["straggler"]}


def test_a_straggler_is_named_and_chance_or_rank_0_is_not(usage):
    rng, ids = random.Random(1), itertools.count()
    hosts = [f"n{n}" for n in range(6, 12)]
    cases = {
        "held": (4, lambda host, _place, _odd: 0.4 if host == "n9" else 0.9, {"n9": "least-busy"}),
        "slow": (4, lambda host, _place, _odd: 1 if host == "n9" else 0.5, {"n9": "busiest"}),
        "pairs": (2, lambda host, _place, _odd: 0.4 if host == "n9" else 0.9, {"n9": "least-busy"}),
        "chance": (4, lambda _host, place, odd: 0.2 if place == odd else 0.9, {}),
        "serial": (2, lambda _host, place, _odd: 0 if place else 1, {}),
        "master": (4, lambda _host, place, _odd: 1 if place else 0.1, {}),
    }
    for partition, (n, use, _) in cases.items():
        for chosen in [*itertools.combinations(hosts, n)] * (6 if n == 2 else 2):
            odd = rng.randrange(n)
            uses = [use(host, place, odd) for place, host in enumerate(chosen)]
            usage.job(next(ids), uses, hosts=chosen, labels={"partition": partition})
    usage.archive.age()
    for partition, (_, _, expected) in cases.items():
        assert stragglers(usage, partition) == expected, partition
    text = " ".join(usage("--by", "node", "--partition", "held").out.split())
    assert "n9 is often a straggler. In 20 of 20 jobs on several nodes" in text
    assert "Chance would give 6.67." in text


def test_a_node_that_spinning_ranks_wait_for_is_a_straggler(usage):
    hosts, hour = [f"n{n}" for n in range(6, 12)], {"unit": 36 * 10**9, "values": [100]}
    for job, chosen in enumerate([*itertools.combinations(hosts, 4)] * 2):
        for rank, host in enumerate(chosen):
            measured = dict.fromkeys(["elapsed_ns", "cpu_ns", "main_cpu_ns"], hour)
            measured["main_mpi_ns"] = hour | {"values": [5 if host == "n9" else 40]}
            measured["effective_samples"] = {"unit": 1, "values": [500]}
            launch = {"start_ns": 0, "end_ns": 3600 * 10**9, "numbers": [rank]}
            about = {"labels": {"partition": "mpi"}, "allocated": {"cpus": 4, "nodes": 4}}
            ranks = {"launches": [launch | {"measured": measured}]}
            usage.job(job, 1, hosts=[host], ranks=ranks, **about)
    usage.archive.age()
    assert stragglers(usage, "mpi") == {"n9": "busiest"}


def test_csv_and_text_keep_names_as_text(usage):
    name = '=x,"\x1b[2J'
    usage.job(1, labels={"account": name})
    usage.job(2, 0.25)
    listed = usage("--by", "account", "-f", "csv")
    rows = list(csv.DictReader(listed.out.splitlines()))
    assert [row["account"] for row in rows] == ["", "'=x,\"\\x1b[2J"]
    assert (float(rows[0]["cpu_wasted_hours"]), rows[0]["energy_kwh"]) == (3, "")
    assert rows[0]["findings"] == "idle-cpus=1 memory-unused=1"
    assert "Energy: for 2 jobs" in listed.err
    empty = usage("--by", "account", "-f", "csv", "--account", "none").out
    assert empty.splitlines() == listed.out.splitlines()[:1]
    assert "\x1b" not in usage("--by", "account").out
