"""Several readers of one watch: slow ones, late ones, and those that leave."""

from pathlib import Path

from harness import MS, check_stream

# Long names make long records, which soon fill the socket's buffer and the queue behind it.
PADDING = [f"task-clock:{'u' * n}" for n in range(200, 240)]


def read_past_a_socket_buffer(watch):
    size = 2 * int(Path("/proc/sys/net/core/wmem_default").read_text())
    watch.take(size // sum(map(len, PADDING)) + 1)


def test_a_slow_reader_gets_a_gap_and_slows_nobody(rig, hit):
    daemon = rig.daemon("subscriber_queue = 4K")
    workload = rig.workload("gate", "trickle=50", "gate", "hits=1000", "gate")
    slow = daemon.watch(pid=workload.pid, events=[hit, *PADDING], interval_ns=2 * MS)
    # The queue's size is fixed when a client connects.
    daemon.reload("subscriber_queue = 256M")
    prompt = daemon.connect().subscribe(slow.id)
    read_past_a_socket_buffer(prompt)
    workload.advance()
    prompt.wait_for_total(hit, 50)

    gap = slow.wait_for(lambda record: record["type"] == "gap", "a gap")
    slow.take()
    workload.advance()
    behind, whole = slow.stop(), prompt.end()
    assert (gap["reason"], gap["counts"][hit]) == ("slow-reader", 50)
    assert behind.summary == whole.summary
    assert (behind.totals[hit], behind.summary["complete"]) == (1050, True)
    assert sum(r["dt_ns"] for r in behind.samples + behind.gaps) == behind.summary["elapsed_ns"]
    first = whole.header["seq"]
    assert [r["seq"] for r in whole.records] == list(range(first, whole.summary["seq"] + 1))
    assert whole.gaps == []


def test_a_reader_that_is_behind_at_the_end_still_gets_everything(rig, hit):
    daemon = rig.daemon("subscriber_queue = 4K")
    workload = rig.workload("gate", "hits=99")
    slow = daemon.watch(pid=workload.pid, events=[hit, *PADDING], interval_ns=2 * MS)
    prompt = daemon.connect().subscribe(slow.id)
    read_past_a_socket_buffer(prompt)
    workload.finish()
    prompt.end()
    stream = slow.end()
    assert stream.records[-2]["reason"] == "slow-reader"
    assert stream.records[-2]["counts"][hit] == stream.totals[hit] == 99


def test_a_late_subscriber_starts_with_the_totals_so_far(rig, daemon, hit):
    workload = rig.workload("gate", "hits=100", "gate", "hits=11")
    first = daemon.watch(pid=workload.pid, events=hit, interval_ns=5 * MS)
    workload.advance()
    first.wait_for_total(hit, 100)
    late = daemon.connect().subscribe(first.id)
    assert late.header["totals"] == {hit: 100}
    assert late.header["seq"] > 0
    assert late.header["start_us"] == first.header["start_us"]
    workload.finish()
    assert late.end().summary == first.end().summary
    assert sum(sample["counts"][hit] for sample in late.end().samples) == 11


def test_subscribers_come_and_go_without_ending_the_watch(rig, daemon):
    owner = daemon.watch(pid=rig.workload("gate").pid, interval_ns=5 * MS)
    polite, abrupt = (daemon.connect().subscribe(owner.id) for _ in range(2))
    polite.client.call("watch.subscribe", watch=owner.id)
    assert daemon.watches()[owner.id]["subscribers"] == 3
    abrupt.client.close()
    polite.take(2)
    polite.client.call("watch.unsubscribe", watch=owner.id)
    received = len(check_stream(polite.records, ended=False).records)

    assert owner.client.refused("watch.unsubscribe", watch=owner.id).name == "invalid-params"
    owner.take(2)
    assert owner.stop().summary["end"] == "stopped"
    polite.client.call("status")
    assert len(polite.records) == received


def test_one_connection_carries_many_watches(rig, daemon, hit):
    client = daemon.connect()
    workloads = [rig.workload("gate", f"hits={n}") for n in range(8)]
    watches = [client.watch(pid=w.pid, events=hit, interval_ns=10 * MS) for w in workloads]
    for workload in workloads:
        workload.finish()
    assert [watch.end().totals[hit] for watch in watches] == list(range(8))
