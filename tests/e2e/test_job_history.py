"""The summaries of finished runs: paging, retention and restarts."""

import signal

import pytest
from harness import ALICE, BOB, until

pytestmark = pytest.mark.needs("cgroup2")

# Three summaries with these fit in 40K, whatever else they hold, and four do not.
PADDING = {str(n): "x" * 1024 for n in range(10)}


@pytest.fixture
def finish(rig):
    def finish(daemon, ids, **params):
        """Start and stop jobs, and return their summaries as the history would: newest first."""
        summaries = []
        for job in map(str, ids):
            daemon.jobs.start(job, rig.subtree / "never", events="cs", **params)
            summaries.insert(0, daemon.control.call("job.stop", job=job))
        return summaries

    return finish


def test_pages_follow_each_other(daemon, finish):
    runs = finish(daemon, "abacada")
    pages = [daemon.control.call("job.history", limit=3, skip=skip) for skip in (0, 3, 6, 9)]
    assert [page["summaries"] for page in pages] == [runs[:3], runs[3:6], runs[6:], []]
    assert [page["more"] for page in pages] == [True, True, False, False]
    page = daemon.control.call("job.history", job="a", limit=3, skip=1)
    assert ([summary["run"] for summary in page["summaries"]], page["more"]) == ([3, 2, 1], False)


def test_hpcctl_joins_the_pages_of_a_long_history(daemon, finish):
    runs = finish(daemon, range(135), labels={str(n): "x" * 1024 for n in range(32)})
    page = daemon.control.call("job.history", limit=1000)
    assert page["more"]
    assert daemon.ctl("job", "history", "-n", 1000, "-f", "json").records == runs
    few = daemon.ctl("job", "history", "-n", 2, "-f", "json")
    assert (few.records, "older runs" in few.err) == (runs[:2], True)


def test_the_oldest_go_when_the_size_is_reached(rig, finish):
    daemon = rig.daemon("job_keep_size = 40K\n")
    runs = finish(daemon, range(10), labels=PADDING)
    assert daemon.jobs.history() == runs[:3]
    assert daemon.control.refused("job.show", job="0").name == "no-such-job"
    daemon.restart()
    assert daemon.jobs.history() == runs[:3]


def test_the_newest_stays_whatever_its_size(rig, finish):
    daemon = rig.daemon("job_keep_size = 4K\n")
    runs = finish(daemon, "ab", labels={str(n): "x" * 1024 for n in range(8)})
    assert daemon.jobs.history() == runs[:1]


def test_old_runs_go(daemon, finish):
    runs = finish(daemon, "a")
    assert daemon.jobs.history() == runs
    daemon.reload("job_keep_age = 1s\n")
    until(lambda: not daemon.jobs.history(), "the run to age")
    assert daemon.control.refused("job.stop", job="a").name == "no-such-job"
    daemon.restart()
    assert daemon.jobs.history() == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.engines
def test_history_and_run_numbers_survive_restarts(daemon, finish, number):
    runs = []
    for _ in range(3):
        runs = finish(daemon, "a", uid=ALICE.uid) + runs
        daemon.wait_until_saved()
        daemon.restart(number)
        assert daemon.connect(ALICE).call("job.history")["summaries"] == runs
    assert [summary["run"] for summary in runs] == [3, 2, 1]


def test_a_user_gets_shorter_pages(daemon, finish):
    labels = {str(n): "x" * 1024 for n in range(32)}
    runs = finish(daemon, range(9), uid=ALICE.uid, labels=labels)
    alice = daemon.connect(ALICE)
    assert alice.call("job.history", skip=1) == {"summaries": runs[1:], "more": False}
    assert alice.call("job.history") == {"summaries": runs[:8], "more": True}
    assert daemon.ctl("job", "history", "-f", "json", user=ALICE).records == runs


def test_a_jobs_latest_run_is_found_as_its_earlier_ones_go(rig, finish):
    daemon = rig.daemon("job_keep_size = 40K\n")
    [own] = finish(daemon, "a", uid=ALICE.uid, labels=PADDING)
    runs = finish(daemon, "b", uid=ALICE.uid, labels=PADDING)
    runs = finish(daemon, "a", labels=PADDING) + runs
    alice = daemon.connect(ALICE)
    assert (daemon.jobs.show("a"), alice.call("job.show", job="a")) == (runs[0], own)
    finish(daemon, "c", uid=ALICE.uid, labels=PADDING)
    assert alice.refused("job.show", job="a").name == "no-such-job"
    assert daemon.jobs.show("a") == runs[0]
    assert [run["run"] for run in finish(daemon, "ccca", labels=PADDING)] == [1, 4, 3, 2]


def test_one_owners_runs_push_out_only_their_own(rig, finish):
    daemon = rig.daemon("job_keep_size = 80K\n")
    others = finish(daemon, "ab", uid=BOB.uid, labels=PADDING)
    others = finish(daemon, "c", labels=PADDING) + others
    flood = finish(daemon, [*range(30), "a"], uid=ALICE.uid, labels=PADDING)
    kept = daemon.jobs.history()
    assert 3 < len(kept) < 10 and kept == flood[: len(kept) - 3] + others
    daemon.restart()
    assert daemon.jobs.history() == kept
    finish(daemon, range(30), uid=ALICE.uid, labels=PADDING)
    assert daemon.jobs.show("a") == others[-1]
