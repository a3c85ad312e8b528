"""The steps of the deployment guide: its blocks of shell commands, whose first line says where."""

import re
from dataclasses import dataclass
from pathlib import Path

from hosts import LOGIN, NODES, run_on_each

PAGE = Path(__file__).parents[3] / "docs/admins/slurm.md"
PLACES = {
    "# On the file server:": ("root", (LOGIN,)),
    "# On the controller:": ("root", (LOGIN,)),
    "# On each login node:": ("root", (LOGIN,)),
    "# On each compute node:": ("root", NODES),
    "# On each host that has slurm.conf:": ("root", (LOGIN, *NODES)),
    "# As a user, on a login node:": ("alice", (LOGIN,)),
    "# As one of hpcadmin, on a login node:": ("carol", (LOGIN,)),
}


@dataclass(frozen=True)
class Step:
    user: str
    hosts: tuple[str, ...]
    script: str

    def follow(self) -> list[str]:
        """Return what each host said. Root works where the packages are."""
        prelude = "cd /hpcd/packages\n" if self.user == "root" else ""
        return run_on_each(self.hosts, prelude + self.script, self.user)


def steps() -> list[Step]:
    blocks = re.findall(r"```sh\n(.*?)\n(.*?)```", PAGE.read_text(), re.S)
    return [Step(*PLACES[place], script) for place, script in blocks]
