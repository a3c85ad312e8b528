"""perf's metrics, worked out from the tables' JSON by Python's own parser and arithmetic.

It shares nothing with hpcd, so that it can say what hpcd's results should be.
"""

from __future__ import annotations

import ast
import json
import math
import operator
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from .models import Model

TSC_GHZ = 2.5

_WORD = re.compile(r"(?<![\w.])(?:[A-Za-z_#]|0x)(?:\\.|[\w.:@])*")
_KEYWORDS = ("if", "else", "min", "max", "d_ratio", "has_event", "source_count", "strcmp_cpuid_str")
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a / b if b else math.nan,
    ast.Lt: operator.lt,
    ast.Gt: operator.gt,
    ast.BitOr: lambda a, b: bool(a) or bool(b),
    ast.BitXor: lambda a, b: bool(a) != bool(b),
}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    "min": min,
    "max": max,
    "d_ratio": _OPERATORS[ast.Div],
}


def key_of(name: str) -> str:
    """What the manual says that records call an event of a formula."""
    return re.sub(r"[^\w.-]", "_", re.sub("[@,:]", ".", name.removesuffix("@"))).upper()


def _entries(folder: Path) -> list[dict[str, str]]:
    files = (json.loads(path.read_text()) for path in folder.glob("*.json"))
    return [entry for file in files if isinstance(file, list) for entry in file]


class Tables:
    """The metrics in one CPU's folder, on a modelled machine."""

    def __init__(self, arch: Path, folder: str, model: Model) -> None:
        standard = {e["MetricName"].lower(): e for e in _entries(arch) if "MetricName" in e}
        own = _entries(arch / folder)
        whole = (standard.get(e.get("ArchStdEvent", "").lower(), {}) | e for e in own)
        self.metrics = {e["MetricName"].lower(): e for e in whole if "MetricExpr" in e}
        self._units = {e["EventName"]: e.get("Unit") for e in own if "EventName" in e}
        self._model = model
        self._trees: dict[str, ast.expr] = {}
        slots = re.search(r"slots=(\w+)", model.pmus[0].caps)
        self._constants = {
            "#smt_on": model.threads > 1,
            "#core_wide": model.threads == 1,
            "#num_cpus_online": len(model.cpus),
            "#num_cores": len(model.cpus) // model.threads,
            "#num_packages": len(set(model.sockets)),
            "#num_dies": len(set(model.sockets)),
            "#has_pmem": Path("/sys/firmware/acpi/tables/NFIT").exists(),
            "#slots": int(slots[1], 0) if slots else math.nan,
            "#system_tsc_freq": TSC_GHZ * 1e9,
        }

    def unit(self, name: str) -> str:
        return self._scale_unit(name)[1]

    def value(self, name: str, counts: Mapping[str, int], seconds: float) -> float:
        """`counts` are by key_of(), and need only those of the branches that are taken."""
        known = {"duration_time": seconds, **self._constants}

        def lookup(word: str) -> float:
            low = word.lower()
            if low not in known:
                known[low] = walk(self._tree(low)) if low in self.metrics else counts[key_of(word)]
            return known[low]

        def apply(function: Callable[..., float], *nodes: ast.expr) -> float:
            values = [walk(node) for node in nodes]
            return math.nan if any(map(math.isnan, values)) else function(*values)

        def walk(node: ast.expr) -> float:
            if isinstance(node, ast.Constant):
                word = ast.literal_eval(node)
                return lookup(word) if isinstance(word, str) else float(word)
            if isinstance(node, ast.UnaryOp):
                return -walk(node.operand)
            if isinstance(node, ast.BinOp):
                return apply(_OPERATORS[type(node.op)], node.left, node.right)
            if isinstance(node, ast.Compare):
                return apply(_OPERATORS[type(node.ops[0])], node.left, *node.comparators)
            if isinstance(node, ast.IfExp):
                body, otherwise = node.body, node.orelse
                return apply(lambda holds: walk(body if holds else otherwise), node.test)
            assert isinstance(node, ast.Call) and isinstance(node.func, ast.Name), ast.dump(node)
            if node.func.id in _FUNCTIONS:
                return apply(_FUNCTIONS[node.func.id], *node.args)
            return self._answer(node.func.id, ast.literal_eval(node.args[0]))

        return self._scale_unit(name)[0] * lookup(name)

    def _scale_unit(self, name: str) -> tuple[float, str]:
        text = self.metrics[name.lower()].get("ScaleUnit", "1")
        parts = re.fullmatch(r"([\d.]+(?:[eE]-?\d+)?)(.*)", text)
        assert parts, text
        return float(parts[1]), parts[2]

    def _tree(self, name: str) -> ast.expr:
        def quote(word: re.Match[str]) -> str:
            return word[0] if word[0] in _KEYWORDS else repr(word[0].replace("\\", ""))

        if name not in self._trees:
            text = self.metrics[name]["MetricExpr"]
            if name == "tma_info_system_core_frequency":  # the manual's one correction
                text = text.replace("TSC / 1e9 / duration_time", "#system_tsc_freq / 1e9")
            text = _WORD.sub(quote, text)
            self._trees[name] = ast.parse(text.strip(), mode="eval").body
        return self._trees[name]

    def _answer(self, function: str, word: str) -> float:
        if function == "has_event":
            return f" {word}=" in f" {self._model.pmus[0].events}"
        if function == "source_count":
            return len(self._model.boxes(f"uncore_{self._units[word]}".lower()))
        # The same part, in that revision or a later one.
        own, other, revision = int(self._model.cpuid, 16), int(word, 16), 0xF0000F
        return own & ~revision == other & ~revision and own & revision >= other & revision
