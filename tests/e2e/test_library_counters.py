"""A program's own counters, opened by itself."""

import errno
import mmap

import pytest
from harness import ALICE, TRACEPOINT
from harness.library import CHILDREN, DISABLED, GROUP, SINGLY, Caller, counts, is_sanitized

pytestmark = pytest.mark.needs("perf")
tracepoints = pytest.mark.needs("tracepoints")


@pytest.fixture
def caller(rig):
    return Caller(rig)


@tracepoints
def test_it_counts_exactly_while_it_is_enabled(caller):
    lines = caller.run(
        f"hit 5 open {TRACEPOINT} {DISABLED} hit 7 read enable 1 hit 1000 read "
        "enable 0 hit 50 read mark enable 1 hit 234 read since"
    )
    assert counts(lines, TRACEPOINT) == [0, 1000, 1000, 1234, 234]
    times = [line["events"][TRACEPOINT]["enabled_ns"] for line in lines]
    assert 0 == times[0] < times[1] <= times[2] < times[3]


@tracepoints
@pytest.mark.parametrize(("flags", "total"), [(0, 1), (CHILDREN, 1 + 8 * 100 + 2 * 10_000)])
def test_children_count_only_if_asked(caller, flags, total):
    work = "hit 1 threads 8 [ hit 100 ] forks 2 [ hit 10000 ]"
    assert counts(caller.run(f"open {TRACEPOINT},cs {flags} {work} read"), TRACEPOINT) == [total]


@tracepoints
def test_each_thread_has_its_own(caller):
    lines = caller.run(
        f"open {TRACEPOINT} 0 hit 3 threads 8 [ open {TRACEPOINT},cs 0 hit 500 read close ] read"
    )
    assert counts(lines, TRACEPOINT) == [500] * 8 + [3]


@tracepoints
def test_another_thread_or_a_child_reads_the_opener_and_can_open_its_own(caller):
    lines = caller.run(
        f"open {TRACEPOINT} 0 hit 10 threads 1 [ hit 1 read ] "
        f"forks 1 [ hit 2 read close open {TRACEPOINT} 0 hit 300 read ] hit 1 read"
    )
    assert counts(lines, TRACEPOINT) == [10, 10, 300, 11]


def test_reads_survive_children_that_are_exiting(caller):
    lines = caller.run(
        f"open faults,cs,task-clock {CHILDREN} meanwhile 1 [ threads 4 [ ] ] repeat 20000 [ mark ]"
    )
    assert lines == []


@pytest.mark.needs("no-pmu")
@pytest.mark.parametrize("flags", [0, GROUP, SINGLY])
def test_an_unavailable_event_leaves_the_others(caller, flags):
    read, since = caller.run(
        f"open cycles,faults,instructions,page-faults {flags} mark touch 3000 read since"
    )
    assert list(read["events"]) == ["cycles", "faults", "instructions", "page-faults"]
    unknown = dict.fromkeys(("raw", "scaled", "enabled_ns", "running_ns", "coverage"), 0)
    for line in (read, since):
        assert line["events"]["cycles"] == unknown | {
            "unavailable": "this machine exposes no hardware PMU"
        }
        assert counts([line], "faults") == counts([line], "page-faults")
    assert 3000 <= counts([since], "faults")[0] < 3100


@pytest.mark.needs("breakpoints", "x86")
def test_a_fifth_breakpoint_is_unavailable_alone(caller):
    points = [f"mem:{(i + 16) * mmap.PAGESIZE:#x}:w" for i in range(5)]
    (line,) = caller.run(f"open {','.join(points)},faults 0 mark touch 100 since")
    assert [line["events"][point]["coverage"] for point in points] == [1, 1, 1, 1, 0]
    assert "debug registers" in line["events"][points[4]]["unavailable"]
    assert counts([line], "faults")[0] >= 100


def test_a_set_gives_its_events(caller):
    (line,) = caller.run("open @basic,faults 0 read")
    assert set(line["events"]) == {"task-clock", "cycles", "instructions", "faults"}


@pytest.mark.parametrize(
    ("steps", "number", "name", "words"),
    [
        ("open cylces 0", errno.EINVAL, "bad-event", "did you mean cycles"),
        ("open '' 0", errno.EINVAL, "invalid-params", "needs a list"),
        (f"open {'x' * 20000} 0", errno.EINVAL, "bad-event", "longer than 16384"),
        ("open faults 64", errno.EINVAL, "invalid-params", "unknown flags 0x40"),
        (f"open faults {GROUP | SINGLY}", errno.EINVAL, "invalid-params", "choose one"),
        ("read", errno.EINVAL, "invalid-params", "NULL"),
        ("enable 1", errno.EINVAL, "invalid-params", "NULL"),
        ("open faults,cs 0 read-into 1", errno.ERANGE, "failed", "2 events and room for 1"),
        ("files 9 open faults 0 files 99", errno.EMFILE, "no-resources", "ulimit -n"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_an_error_with_its_reason(caller, steps, number, name, words):
    (line,) = caller.run(steps)
    assert (line["errno"], line["name"]) == (number, name)
    assert words in line["error"]


@pytest.mark.needs("no-pmu")
def test_a_list_with_nothing_to_count_fails(caller):
    (line,) = caller.run("open cycles 0")
    assert (line["errno"], line["name"]) == (errno.EOPNOTSUPP, "unavailable")


def test_a_user_is_never_given_a_false_zero(caller):
    """Whatever this machine's perf_event_paranoid is."""
    (line,) = caller.run("open faults,cs 0 forks 3 [ touch 100 ] touch 10 read", user=ALICE)
    if "error" in line:
        assert "perf_event_paranoid" in line["error"]
    else:
        switches = line["events"]["cs"]
        assert switches["raw"] > 0 or "perf_event_paranoid" in switches["unavailable"]
        assert counts([line], "faults")[0] >= 10


def test_a_fork_while_another_thread_opens_counters(caller):
    """An unknown name keeps the library's lock, and libpfm4's, for the longest."""
    # ASan's own allocator can be left locked by such a fork.
    other = "" if is_sanitized() else "meanwhile 1 [ try no-such-event ]"
    lines = caller.run(f"{other} forks 4 [ open faults 0 touch 10 read ]")
    assert len(lines) == 4 and min(counts(lines, "faults")) >= 10
