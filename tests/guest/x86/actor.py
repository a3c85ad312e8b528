"""A process that works when the test says so, whoever started it: Slurm, systemd or the test."""

import tempfile
from pathlib import Path

from harness import until
from slurm import TIMEOUT_S


class Actor:
    """While it waits it uses a little CPU time, which shows when counters are on."""

    def __init__(self, parent: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=parent))
        self._folder.chmod(0o777)
        self.argv = (str(Path(__file__).with_name("actor")), str(self._folder))
        self.command = " ".join(self.argv)

    def wait_for_start(self) -> None:
        """Return once for each time that the command is run."""
        present = self._folder / "present"
        until(present.exists, "the actor to start", TIMEOUT_S)
        present.unlink()

    def do(self, steps: str) -> None:
        """Have it run the workload with these steps, and wait until it has."""
        order = self._order(steps)
        until(lambda: not order.exists(), f"the actor to do {steps}", TIMEOUT_S)

    def dismiss(self) -> None:
        self._order("")

    def _order(self, steps: str) -> Path:
        draft = self._folder / "draft"
        draft.write_text(steps + "\n")
        draft.chmod(0o644)
        return draft.rename(self._folder / "order")
