"""Saved state that is cut short or damaged at any offset gives no wrong number."""

import random
import signal

import pytest
from harness import by_watch, check_stream
from harness.mishaps import seed, sweep

pytestmark = [pytest.mark.needs("cgroup2"), pytest.mark.engines]


def cut(state, at, _chance):
    return state[:at]


def zeroed(state, at, chance):
    """As a loss of power leaves it."""
    size = min(chance.choice([1, 64, 512]), len(state) - at)
    return state[:at] + bytes(size) + state[at + size :]


def miswritten(state, at, chance):
    """The worst kind, since the line still parses."""
    at = next((i for i in range(at, len(state)) if state[i] in b"123456789"), at)
    other = chance.choice([digit for digit in b"123456789" if digit != state[at]])
    return state[:at] + bytes([other]) + state[at + 1 :]


def live_a_little(daemon, top, hit):
    """Leaves the daemon killed. Returns each job's hits."""
    jobs = daemon.jobs
    for name in ("finished", "running", "between"):
        jobs.start(name, top / name)
    jobs.step(top / "finished", 11)
    jobs.stop("finished")
    jobs.work(jobs.make(top / "running"), 222)
    jobs.step(top / "between", 3333)
    jobs.work(jobs.make(top / "job_found"), 44)
    daemon.wait_until_saved()
    daemon.stop(signal.SIGKILL)
    jobs.work(top / "running", 1000)
    return {"finished": 11, "running": 1222, "between": 3333, "found": 44}


def test_damage_at_any_offset_gives_no_wrong_number(rig, hit):
    chance = random.Random(seed())
    for point in range(sweep(6)):
        top = rig.cgroup(str(point))
        config = f"job_discovery = yes\njob_cgroups = {top.name}/job_%j\njob_events = {hit}\n"
        daemon = rig.daemon(f"{config}job_interval = {chance.choice(['5ms', '1d'])}", store=True)
        truths = live_a_little(daemon, top, hit)
        damage, state = [cut, zeroed, miswritten][point % 3], daemon.state_file.read_bytes()
        at = chance.randrange(len(state))
        daemon.state_file.write_bytes(damage(state, at, chance))
        daemon.start()
        what = f"{damage.__name__} at {at} of {state.decode()}\n{daemon.process.err}"

        for job in daemon.jobs.running():
            daemon.control.call("job.stop", job=job)
        history = [summary for summary in daemon.jobs.history() if summary["job"] != "marker"]
        daemon.stop()
        daemon.store.forget()
        assert len({summary["job"] for summary in history}) == len(history), what
        for summary in history:
            total, truth = summary["totals"][hit] or 0, truths[summary["job"]]
            assert total == truth or (total < truth and not summary["complete"]), (summary, what)
        logged = dict.fromkeys([*truths, "marker"], 0)
        for records in by_watch(daemon.log()).values():
            logged[records[0]["job"]] += check_stream(records, ended=False).totals[hit] or 0
        assert all(logged[job] <= truth for job, truth in truths.items()), (logged, what)
        if damage is not cut:
            assert len(history) >= len(truths) - 1, what
        top.remove()


def test_a_changed_digit_in_a_total_is_noticed(rig, hit):
    top = rig.cgroup("top")
    config = f"job_discovery = yes\njob_cgroups = {top.name}/job_%j\njob_events = {hit}\n"
    daemon = rig.daemon(config, store=True)
    live_a_little(daemon, top, hit)
    state = daemon.state_file.read_text()
    assert f'"{hit}":11}}' in state
    daemon.state_file.write_text(state.replace(f'"{hit}":11}}', f'"{hit}":91}}'))
    daemon.start()
    assert "1 damaged line; what was running goes on" in daemon.process.err
    assert all(summary["totals"] == {hit: 11} for summary in daemon.jobs.history(job="finished"))
    assert "restart" in daemon.jobs.stop("running")["incomplete"]
