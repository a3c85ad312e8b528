#!/usr/bin/python3
"""Make the README's picture: run real jobs under a private hpcd, and draw hpcctl top as SVG.

Usage, as root: tests/picture/top.py BUILD_DIR docs/users/top.svg
"""

from __future__ import annotations

import html
import pwd
import re
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import Binaries, Daemon, Rig
from harness.terminal import Terminal

COLUMNS, LINES = 130, 11
CELL_WIDTH, CELL_HEIGHT, MARGIN = 8, 18, 12
PAPER, INK = "#14181f", "#d8dee9"
COLORS = {32: "#7bc96f", 33: "#e5c07b", 36: "#56b6c2"}
BLOCKS = "▁▂▃▄▅▆▇"

JOBS = {
    "4101": ("compress", "exec gzip -9 </dev/urandom >/dev/null"),
    "4102": ("bursts", "while :; do timeout 3 sha256sum /dev/zero; sleep 4; done"),
    "4105": ("scripts", "while :; do python3 -c 'import json, decimal'; sleep 0.3; done"),
    "4106": ("pipeline", "while :; do seq 200000 | sort -r | wc >/dev/null; sleep 0.6; done"),
    "4109": ("stalled", "timeout 9 md5sum /dev/zero; exec sleep 1000"),
}


@dataclass(frozen=True)
class Pen:
    color: str = INK
    bold: bool = False
    faint: bool = False
    underline: bool = False
    reverse: bool = False

    def after(self, code: int) -> Pen:
        if code == 0:
            return Pen()
        return replace(
            self,
            color=INK if code == 39 else COLORS.get(code, self.color),
            bold=self.bold or code == 1,
            faint=self.faint or code == 2,
            underline=self.underline or code == 4,
            reverse=self.reverse or code == 7,
        )


def runs(capture: str) -> Iterator[tuple[int, int, Pen, str]]:
    """The line, column, pen and text of each stretch of one style."""
    pen = Pen()
    for line, text in enumerate(capture.splitlines()):
        column = 0
        for codes, plain in re.findall(r"\x1b\[([\d;]*)m|([^\x1b]+)", text):
            for code in [] if plain else codes.split(";"):
                pen = pen.after(int(code or 0))
            if plain:
                yield line, column, pen, plain
                column += len(plain)


def rectangle(x: float, y: float, width: float, height: float, color: str) -> str:
    return f'<path d="M{x:g} {y:g}h{width:g}v{height:g}h-{width:g}z" fill="{color}"/>'


def shapes(line: int, column: int, pen: Pen, text: str) -> Iterator[str]:
    """Blocks and bars are drawn, and each letter is placed, so that any font will do."""
    left, top = MARGIN + column * CELL_WIDTH, MARGIN + line * CELL_HEIGHT
    color = "#7b8494" if pen.faint else pen.color
    if pen.reverse:
        yield rectangle(left, top, len(text) * CELL_WIDTH, CELL_HEIGHT, color)
        color = PAPER
    if pen.underline:
        yield rectangle(left, top + CELL_HEIGHT - 2, len(text) * CELL_WIDTH, 1, color)
    letters = []
    for i, character in enumerate(text):
        x = left + i * CELL_WIDTH
        if character in BLOCKS:
            height = 2 * (BLOCKS.index(character) + 1)
            yield rectangle(x, top + CELL_HEIGHT - 2 - height, CELL_WIDTH, height, color)
        elif character in "━╸":
            yield rectangle(x, top + 7, CELL_WIDTH / (1 + (character == "╸")), 4, color)
        elif character != " ":
            letters.append((x, character))
    for x, character in letters:
        weight = ' font-weight="bold"' if pen.bold else ""
        yield f'<text x="{x}" y="{top + 13}" fill="{color}"{weight}>{html.escape(character)}</text>'


def svg(capture: str, columns: int) -> str:
    width = columns * CELL_WIDTH + 2 * MARGIN
    height = len(capture.splitlines()) * CELL_HEIGHT + 2 * MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
            f' viewBox="0 0 {width} {height}" font-size="13"'
            ' font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">',
            f'<rect width="{width}" height="{height}" rx="6" fill="{PAPER}"/>',
            *filter(None, ("".join(shapes(*run)) for run in runs(capture))),
            "</svg>\n",
        ]
    )


def start_jobs(rig: Rig, daemon: Daemon) -> None:
    for job, (name, script) in JOBS.items():
        cgroup = rig.cgroup(job)
        daemon.jobs.start(job, cgroup, uid=pwd.getpwnam("nobody").pw_uid, labels={"name": name})
        rig.workload("gate", "exec", "/bin/sh", "-c", script, cgroup=cgroup).release()
    daemon.jobs.start("4112", rig.subtree / "4112", uid=0, labels={"name": "prolog"})


def main(build: Path, picture: Path) -> None:
    binaries = Binaries(build / "hpcd", build / "hpcctl", build / "tests" / "workload")
    with closing(Rig(binaries, "auto")) as rig:
        named = ["unshare", "--uts", "sh", "-c", 'hostname n1 && exec "$@"', "sh"]
        daemon = rig.daemon(wrapper=named)
        terminal = Terminal(rig, daemon, COLUMNS, LINES)
        start_jobs(rig, daemon)
        terminal.start("hpcctl", "top")
        time.sleep(21)
        picture.write_text(svg(terminal.screen(styled=True), COLUMNS), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
