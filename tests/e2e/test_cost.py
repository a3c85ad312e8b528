"""What hpcd says that it costs, against the kernel's account; and the budget for that.

A busy machine changes what a tick costs, so no test takes that to stay the same.
"""

import time

import pytest
from harness import ALICE, MS, SECOND, check_stream, idle, regions, until

LOGGED = 40


def kernel_ns(daemon):
    """The process's CPU clock, which also has the threads that have ended."""
    return time.clock_gettime_ns(~daemon.process.pid << 3 | 2)


def apart_from_looks_ns(daemon):
    names, times = (idle.thread_files(daemon.process.pid, name) for name in ("comm", "schedstat"))
    looks = (times[thread] for thread, name in names.items() if name == "hpcd-collect\n")
    return kernel_ns(daemon) - sum(int(text.split()[0]) for text in looks)


def load(daemon, seconds):
    """The share of a CPU that the kernel charges it over that time."""
    before, started = kernel_ns(daemon), time.monotonic_ns()
    time.sleep(seconds)
    return (kernel_ns(daemon) - before) / (time.monotonic_ns() - started)


def changes(records):
    return [record for record in records if record["type"] == "interval"]


@pytest.mark.needs("cgroup2")
def test_the_summaries_and_the_status_add_up_to_what_the_kernel_charged(rig, daemon):
    pid = rig.workload("gate").pid
    for job in range(LOGGED):
        daemon.jobs.start(str(job), rig.cgroup(str(job)), interval_ns=(10 + job % 2 * 15) * MS)
    watches = [daemon.watch(pid=pid, interval_ns=interval) for interval in (MS, 4 * MS)]
    ids = [watch.id for watch in watches]

    def shown():
        return [daemon.jobs.show(str(job)) for job in range(LOGGED)]

    def growth(read):
        return [read(last) - read(first) for first, last in zip(earlier, latest, strict=True)]

    # Starting and asking are no watch's cost, so they are left out on both sides.
    earlier = shown() + [{"cost": {"cpu_ns": 0}, "elapsed_ns": 0}] * len(ids)
    status, before, started = daemon.status()["cost"], kernel_ns(daemon), time.monotonic_ns()
    time.sleep(2)
    charged, span = kernel_ns(daemon) - before, time.monotonic_ns() - started
    later = daemon.status()["cost"]
    latest = shown() + [daemon.control.call("watch.stop", watch=watch) for watch in ids]
    costs, spans = growth(lambda s: s["cost"]["cpu_ns"]), growth(lambda s: s["elapsed_ns"])
    assert later["cpu_ns"] - status["cpu_ns"] == pytest.approx(charged, rel=0.1)
    # The watches tick on while they are asked, if less often. So their cost in the span lies
    # between these two, which draw apart only as far as a busy machine makes the asking slow.
    assert sum(costs) >= 0.9 * charged
    assert sum(cost * span / own for cost, own in zip(costs, spans, strict=True)) <= 1.1 * charged


def test_ticks_late_ticks_and_bytes_are_those_of_the_stream(rig, daemon):
    watch = daemon.control.detach(pid=rig.workload("gate").pid, interval_ns=20 * MS)
    until(lambda: len(daemon.log(watch)) > 2, "two samples")
    with daemon.frozen():
        time.sleep(0.3)
    seen = len(daemon.log(watch))
    until(lambda: len(daemon.log(watch)) > seen + 1, "more samples")
    summary = daemon.control.call("watch.stop", watch=watch)
    samples, cost = daemon.logged_stream(watch).samples, summary["cost"]
    *lines, last = daemon.log_files()[-1].read_bytes().splitlines(keepends=True)
    assert (cost["ticks"], cost["bytes"]) == (len(samples) - 1, sum(map(len, lines)))
    assert cost["late_ticks"] >= 13
    assert cost["ticks"] + cost["late_ticks"] == pytest.approx(
        summary["elapsed_ns"] / 20 / MS, abs=3
    )
    total = daemon.status()["cost"]
    assert (total["bytes"], total["late_ticks"]) == (cost["bytes"] + len(last), cost["late_ticks"])


def test_the_estimate_for_regions_is_of_the_size_of_their_cost(rig, daemon):
    program = regions.start(rig, daemon, "begin=all repeat=50000 [ begin=a end=a ] end=all")
    watch = daemon.watch(pid=program.pid, interval_ns=0)
    program.finish()
    summary = watch.end().summary
    cost, spent = summary["cost"], regions.by_name(summary)["all"]["cpu_ns"]
    assert cost["region_calls"] == daemon.status()["cost"]["region_calls"] == 50001
    assert spent / 10 < cost["region_estimate_ns"] < spent * 3
    assert "50,001 region calls" in daemon.ctl("status").out


def test_users_see_what_their_own_watches_cost(rig, daemon):
    daemon.watch(system=True, interval_ns=MS).take(2)
    assert daemon.connect(ALICE).call("status")["watches_cost"]["ticks"] == 0
    daemon.watch(ALICE, pid=rig.workload("gate", user=ALICE).pid, interval_ns=10 * MS).take(2)
    assert daemon.connect(ALICE).call("status")["watches_cost"]["ticks"] >= 2
    assert "your watches" in daemon.ctl("status", user=ALICE).out


@pytest.mark.needs("cgroup2")
def test_the_budget_holds_under_a_threefold_load_and_no_count_is_lost(rig, hit):
    config = f"job_events = {hit}\njob_interval = 5ms\nuser_min_interval = 1ms\n"
    daemon = rig.daemon(config)
    cgroups = [rig.cgroup(str(job)) for job in range(LOGGED)]
    for job, cgroup in enumerate(cgroups):
        daemon.jobs.start(str(job), cgroup)
    pid = rig.workload("gate", user=ALICE).pid
    alice = daemon.connect(ALICE)
    fast = alice.detach(pid=pid, interval_ns=MS)
    cheap = alice.watch(pid=pid, interval_ns=2 * SECOND)
    insisted = daemon.watch(pid=pid, interval_ns=200 * MS)

    budget = load(daemon, 1) / 3.5
    daemon.reload(f"{config}max_overhead = {budget * 100:.3f}%\n")
    daemon.jobs.work(cgroups[0], 1000)
    until(lambda: daemon.status()["cost"]["lengthened"] > 0, "intervals to be lengthened")
    # Rarer ticks each cost more, and so do those on a machine that has just become busy. It learns
    # that at its next review. Two seconds hold two reviews, so a load that swings does not pass.
    until(lambda: load(daemon, 2) <= budget, "the load to fall and stay down")
    assert "lengthened" in daemon.ctl("status").out
    daemon.jobs.work(cgroups[0], 234)

    assert not changes(insisted.stop().records) and not changes(cheap.stop().records)
    alice.call("watch.stop", watch=fast)
    latest = changes(daemon.logged_stream(fast).records)[-1]
    assert (latest["asked_ns"], latest["reason"]) == (MS, "max-overhead")
    assert latest["interval_ns"] > MS

    for job in range(1, LOGGED):
        daemon.control.call("job.stop", job=str(job))
    daemon.reload(config)
    until(lambda: daemon.status()["cost"]["lengthened"] == 0, "the interval to be restored")
    assert daemon.jobs.stop("0")["totals"] == {hit: 1234}


@pytest.mark.needs("cgroup2")
def test_an_interval_is_restored_when_the_load_has_gone_even_after_a_restart(rig):
    daemon = rig.daemon("job_interval = 20ms\n", store=True)
    watch = daemon.jobs.start("0", rig.cgroup("0"))["watch"]
    # A job gets many looks only while it is young.
    before = apart_from_looks_ns(daemon)
    until(lambda: len(daemon.log(watch)) > 25, "25 ticks")
    # By the tick, because a daemon that is held up makes fewer.
    spent_ns = apart_from_looks_ns(daemon) - before
    budget = 4 * spent_ns / daemon.status()["cost"]["ticks"] / (20 * MS)
    daemon.reload(f"job_interval = 20ms\nmax_overhead = {budget * 100:.3f}%\n")
    # It costs more than the budget by itself, and is exempt.
    hog = daemon.control.detach(system=True, interval_ns=MS // 10)
    others = [daemon.jobs.start(str(n), rig.cgroup(str(n)))["job"] for n in range(1, LOGGED)]
    first = until(lambda: changes(daemon.log(watch)), "the interval to be lengthened")[0]
    assert (first["asked_ns"], first["reason"]) == (20 * MS, "max-overhead")
    assert "lengthened_ns" not in daemon.watches()[hog]

    daemon.restart()
    assert daemon.watches()[watch]["lengthened_ns"] > 20 * MS
    daemon.control.call("watch.stop", watch=hog)
    for job in others:
        daemon.control.call("job.stop", job=job)
    # To ask the daemon again and again would be a load of its own, and most of this budget.
    until(
        lambda: changes(daemon.log(watch))[-1]["interval_ns"] == 20 * MS,
        "the interval to be restored",
    )
    assert daemon.status()["cost"]["lengthened"] == 0
    daemon.jobs.stop("0")
    last = changes(check_stream(daemon.log(watch)).records)[-1]
    assert (last["interval_ns"], last["reason"]) == (20 * MS, "restored")


def test_a_reader_that_was_behind_learns_of_the_change_from_its_gap(rig):
    daemon = rig.daemon("subscriber_queue = 4K\nuser_min_interval = 100us\n")
    watch = daemon.watch(ALICE, pid=rig.workload("gate", user=ALICE).pid, interval_ns=MS // 10)
    until(lambda: daemon.watches()[watch.id]["seq"] > 3000, "the socket to fill")
    daemon.reload("max_overhead = 0.5%\n")
    until(lambda: daemon.status()["cost"]["lengthened"], "the interval to be lengthened")
    gap = watch.wait_for(lambda record: record.get("reason") == "slow-reader", "the gap")
    assert gap["interval_ns"] > MS // 10


@pytest.mark.needs("root")
def test_hpcctl_says_when_its_interval_is_lengthened(rig):
    daemon = rig.daemon("max_overhead = 0.01%\n")
    pid = rig.workload("gate", user=ALICE).pid
    table, other = (
        daemon.spawn_ctl("watch", "--pid", pid, "-I", "10ms", "-f", form, user=ALICE)
        for form in ("table", "csv")
    )
    table.wait_for("max_overhead")
    other.wait_for("max_overhead", stderr=True)


@pytest.mark.parametrize("value", ["1", "0%", "101%", "-1%", "nan%", "1e1%", "%", "1,5%", ""])
def test_a_bad_budget_is_refused(rig, value):
    (rig.folder / "hpcd.conf").write_text(f"max_overhead = {value}\n")
    checked = rig.run(rig.binaries.hpcd, "--config", "hpcd.conf", "--check-config", status=1)
    assert "such as 0.5%" in checked.err
