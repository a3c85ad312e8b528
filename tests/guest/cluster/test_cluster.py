"""A user's and an admin's view from the login host, set beside Slurm's own accounting."""

import re

import pytest
from hosts import LOGIN, NODES, attempt, run, run_on_each, until
from jobs import ARCHIVE, Job, epoch_s, hpcctl, objects, seconds, wait_for_writers

KIB, MIB = 1 << 10, 1 << 20


def program(report, name):
    (row,) = [row for row in report["programs"] if row["name"] == name]
    return row


def written_kib(report):
    return program(report, "dd")["write_bytes"] / KIB


def findings(report):
    return [row["finding"] for row in report["findings"]]


def runs(job):
    return [row for row in job.sacct() if "." not in row["JobID"]]


@pytest.fixture
def compare(clock_error):
    """Hold a report to sacct's row for that run."""

    def check(report, row):
        assert (report["state"], report["outcome_from"]) == ("ended", "scheduler"), report
        assert report["outcome"] == row["State"].split()[0].lower()
        assert (report["job"], report["nodelist"]) == (row["JobIDRaw"], row["NodeList"])
        assert report["cpu"]["given"] == int(row["AllocCPUS"])
        # The prolog and the epilog each follow the controller's word, by any length of time.
        start, end = (
            report["start_us"] / 1e6,
            (report["start_us"] + report["elapsed_ns"] / 1e3) / 1e6,
        )
        assert start >= epoch_s(row["Start"]) - clock_error, (report, row)
        written = max(path.stat().st_mtime for path in ARCHIVE.glob(f"*/0/{report['job']}/*"))
        assert epoch_s(row["End"]) - clock_error <= end <= written + clock_error, (report, row)
        # Slurm counts the tasks, and hpcd also their slurmstepd.
        assert report["cpu"]["time_ns"] / 1e9 >= 0.9 * seconds(row["TotalCPU"]), (report, row)

    return check


def test_the_guide_ends_in_a_report_on_the_users_latest_job(deployed):
    (report,) = deployed.said["hpcctl report"]
    assert re.search(rf"Job {deployed.job.id}\b", report) and "node2" in report, report
    (usage,) = deployed.said["hpcctl usage"]
    assert re.search(r"^ *alice +1 ", usage, re.M), usage
    assert attempt(LOGIN, "command -v hpcd")[0] != 0


def test_doctor_finds_the_guides_work_on_every_host(deployed):
    everywhere = ("slurm", "hooks", "prolog-flags", "slurm-cgroups", "archive")
    on_nodes = (*everywhere, "daemon", "settings", "engine", "scheduler", "pressure", "backlog")
    for command, checks in (("sudo hpcctl doctor", on_nodes), ("hpcctl doctor", everywhere)):
        for said in deployed.said[command]:
            assert set(re.findall(r"^ok +(\S+)", said, re.M)) >= set(checks), said
    assert "warning" not in deployed.said["hpcctl doctor"][0]


def test_a_serial_program_leaves_its_second_node_unused(deployed, compare):
    job = deployed.job
    # Under emulation, slurmstepd alone can use more than the 5% of the shipped threshold.
    run(LOGIN, "echo 'unused_nodes = 90%' >lenient.conf", job.user)
    report = job.report("--thresholds", "lenient.conf")
    compare(report, *runs(job))
    assert (report["complete"], report["nodes_expected"]) == (True, 2), report
    assert {"unused-nodes", "time-unused"} <= set(findings(report)), report
    assert (
        "did no work: node2"
        in report["findings"][findings(report).index("unused-nodes")]["evidence"]
    )


def test_an_mpi_job_is_the_sum_of_its_nodes(jobs, compare):
    report = jobs.mpi.report()
    (whole, *steps) = jobs.mpi.sacct()
    compare(report, whole)
    assert [node["node"] for node in report["nodes"]] == list(NODES)
    assert (report["complete"], report["exit_code"], written_kib(report)) == (True, 0, 100 + 101)
    facts = [report[key] for key in ("name", "account", "partition", "cluster", "time_limit_ns")]
    assert facts == ["all reduce", "physics", "main", "test", 7200 * 10**9]
    assert report["memory"]["limit_bytes"] == 300 * MIB

    assert program(report, "allreduce")["processes"] == 2
    # Each rank first spins for a second.
    (step,) = [row for row in steps if row["JobID"].endswith(".0")]
    assert 1.8 <= program(report, "workload")["cpu_ns"] / 1e9 <= seconds(step["TotalCPU"])


def test_the_task_epilog_speaks_once_unless_it_is_turned_off(jobs):
    output = jobs.mpi.output("node1")
    assert re.findall(r"^sum \d+|^hpcd: job \d+|hpcctl report .*", output, re.M) == [
        "sum 3",
        f"hpcd: job {jobs.mpi.id}",
        f"hpcctl report --job {jobs.mpi.id}",
    ], output
    assert run_on_each(NODES, "find . -name 'slurm-*' -size +0", "bob") == ["", ""]


def test_a_page_has_charts_with_nothing_recorded_in_advance(jobs):
    page = run(LOGIN, f"hpcctl report --job {jobs.mpi.id} --html page.html; cat page.html", "alice")
    assert "<svg" in page and all(node in page for node in NODES)


def test_an_array_is_reported_whole_and_by_element(jobs, compare):
    rows = {row["JobID"]: row for row in runs(jobs.array)}
    whole = jobs.array.report()
    states = {row["element"]: (row["state"], row["exit_code"]) for row in whole["elements"]}
    expected = (("completed", 0), ("failed", 3), ("completed", 0))
    assert states == {f"{jobs.array.id}_{n}": state for n, state in enumerate(expected, 1)}
    # The last element has the array's own id.
    for task in (2, 3):
        element = Job(f"{jobs.array.id}_{task}", "bob")
        report = element.report()
        compare(report, rows[element.id])
        assert report["array"] == {"job": jobs.array.id, "task": task}
        assert written_kib(report) == 10 + task


def test_a_requeued_job_has_two_runs(jobs, compare):
    rows = until(lambda: (found := runs(jobs.requeued))[1:] and found, "sacct's second run")
    reports = [jobs.requeued.report("--run", "1"), jobs.requeued.report()]
    for report, row in zip(reports, rows, strict=True):
        compare(report, row)
    seen = [(report["run"], report["outcome"], written_kib(report)) for report in reports]
    assert seen == [(1, "requeued", 3), (2, "completed", 50)]


def test_only_the_owner_and_the_admins_can_read_a_job(jobs):
    status, said = attempt(LOGIN, f"hpcctl report --job {jobs.mpi.id}", "bob")
    assert status == 1 and said.startswith("hpcctl: ") and "allreduce" not in said, said
    for user in ("bob", "root"):
        status, said = attempt(LOGIN, "ls /cluster/hpcd/2001", user)
        assert status != 0 and "Permission denied" in said, said
    assert written_kib(Job(jobs.mpi.id, "carol").report()) == 201


def test_a_running_job_is_gathered_from_its_nodes(running):
    report = running.report
    assert (report["job"], report["state"], report["outcome"]) == (running.job.id, "running", None)
    assert [node["node"] for node in report["nodes"]] == list(NODES)
    assert report["nodes"][0]["cpu_ns"] >= 0.9e9


def test_without_the_file_server_jobs_still_end_and_doctor_tells(outage):
    assert outage.parts == []
    assert not [state for state in outage.states if re.search("drain|down|fail", state)]
    (archive,) = [row for row in objects(outage.doctor) if row["check"] == "archive"]
    assert archive["verdict"] != "ok", archive


def test_each_part_arrives_once_when_the_file_server_is_back(outage, timeout, compare):
    timeout.wait_for_parts(1)
    wait_for_writers()
    assert (outage.job.parts(), timeout.parts()) == (list(NODES), ["node2"])

    report = outage.job.report()
    (whole, *steps) = outage.job.sacct()
    compare(report, whole)
    assert (report["outcome"], report["complete"]) == ("cancelled", True), report
    # Both see the 64 MiB, and little beside it.
    most = max(int(row["MaxRSS"] or 0) for row in steps)
    assert 64 * MIB <= most < 100 * MIB, steps
    assert 64 * MIB <= report["memory"]["needed_bytes"] < 100 * MIB, report


def test_a_timeout_is_called_one(timeout, compare):
    timeout.wait_for_parts(1)
    report = timeout.report()
    compare(report, *runs(timeout))
    assert (report["outcome"], report["time_limit_ns"]) == ("timeout", 60 * 10**9)
    assert written_kib(report) == 7 and "time-unused" not in findings(report)


def test_usage_shows_an_admin_all_jobs_and_a_user_their_own(jobs, outage, timeout):
    timeout.wait_for_parts(1)
    usage = hpcctl("carol", "usage", "--by", "account")
    rows = {row["account"]: row for row in usage["rows"]}
    assert {name: row["jobs"] for name, row in rows.items()} == {"physics": 6, "chemistry": 3}
    assert usage["complete"], usage

    (own,) = hpcctl("bob", "usage")["rows"]
    assert (own["user"], own["jobs"]) == ("bob", 3)
    hours = jobs.array.report()["hours"]["cpu"]["used"]
    for row in (own, rows["chemistry"]):
        assert row["cpu_used_hours"] == pytest.approx(hours, rel=1e-3)
