"""The meter's unit tests that need a PMU, and so are skipped on most hosts."""

from pathlib import Path

PROGRAM = Path(__file__).parents[2] / "unit" / "test_accounting"


def test_the_meter_counts_and_scales_hardware_groups(rig):
    result = rig.run(PROGRAM, "*hardware_group*")
    assert "[  PASSED  ] 3 test(s)" in result.out + result.err
