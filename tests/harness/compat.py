"""The logs and saved state in tests/compat, as each release wrote them."""

from pathlib import Path

from . import logs
from .records import parse_lines

FOLDER = Path(__file__).resolve().parents[1] / "compat"
RECORDINGS = sorted(path.parent for path in FOLDER.glob("*/*/known.json"))

_RECORDS = {"header", "sample", "gap", "region", "interval", "summary"}
_RECORDS |= {"stack", "fork", "exec", "rename", "exit", "task", "map"}
_STATE = {"state", "batch", "watch", "ended", "summary", "dismissed", "pauses"}


def lacks(recording: Path) -> list[str]:
    """The first release's types of record and of state line of which it has no example."""

    def types(pattern: str) -> set[str]:
        texts = [logs.read(path).decode() for path in recording.glob(pattern)]
        return {line["type"] for text in texts for line in parse_lines(text)}

    records, state = _RECORDS, _STATE
    if recording.name == "bpf":
        records, state = records | {"step"}, state | {"census"}
    wanted = {"log/*.jsonl": records, "log/*.zst": records, "state.jsonl": state}
    return [f"{kind} in {files}" for files in wanted for kind in wanted[files] - types(files)]
