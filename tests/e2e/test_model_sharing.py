"""What hpcd leaves to others, and says that it does not, on modelled machines."""

import pytest
from harness import ALICE, Machine
from harness.models import SAPPHIRE_RAPIDS

pytestmark = pytest.mark.needs("cgroup2")


def holds(daemon, user=None):
    (core,) = daemon.connect(user).call("status")["counters"]
    return core["holds"]


def test_status_says_when_hpcd_holds_the_only_counter_for_an_event(rig):
    daemon = Machine(rig, SAPPHIRE_RAPIDS).daemon
    daemon.watch(system=True, events="cycles,instructions,r01c7")
    daemon.watch(pid=rig.workload("gate").pid, events="topdown-retiring")
    assert holds(daemon) == []
    assert "holds" not in daemon.ctl("status").out

    watch = daemon.watch(system=True, events="topdown-retiring,r300")
    assert holds(daemon) == holds(daemon, ALICE) == ["ref-cycles", "slots"]
    assert "and hpcd holds the only one for ref-cycles, slots\n" in daemon.ctl("status").out
    holder = daemon.pause()
    assert holds(daemon) == []
    holder.finish()
    daemon.wait_for_no_pause()
    assert holds(daemon) == ["ref-cycles", "slots"]
    watch.stop()
    assert holds(daemon) == []
