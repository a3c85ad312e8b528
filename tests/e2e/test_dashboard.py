"""The Grafana dashboard: its form, and every query on a real Prometheus that scrapes real hpcds."""

import json
import re
import time
from itertools import product

import pytest
from harness import until
from harness.gpus import GIB, GpuNode
from harness.metrics import SHIPPED, Endpoint, Prometheus

DASHBOARD = json.loads((SHIPPED.parent / "grafana/hpcd.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
SOURCE, *VARIABLES = DASHBOARD["templating"]["list"]

# Software events under the names that the rules look for.
CONFIG = """
job_events = task-clock,software/config=0,name=cycles/,software/config=2,name=instructions/
job_interval = 100ms
measure_interval = 100ms
"""


def test_it_can_be_imported_or_provisioned_as_it_is():
    """Provisioning fills in no __inputs, and an id would be that of another dashboard."""
    assert DASHBOARD["uid"] and not {"id", "__inputs"} & DASHBOARD.keys()
    assert (SOURCE["type"], SOURCE["query"]) == ("datasource", "prometheus")
    for user in PANELS + VARIABLES:
        assert user["datasource"] == {"type": "prometheus", "uid": f"${{{SOURCE['name']}}}"}
    panels = DASHBOARD["panels"]
    assert len({panel["id"] for panel in panels}) == len(panels)
    cells = [
        cell
        for at in (panel["gridPos"] for panel in panels)
        for cell in product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    assert sorted(cells) == list(product(range(24), range(len(cells) // 24)))


def columns(panel, results):
    """Those that Grafana makes of the results for a table."""
    values = [f"Value #{target['refId']}" for target in panel["targets"]]
    labels = {label for result in results for item in result for label in item["metric"]}
    return labels | set(values if len(values) > 1 else ["Value"])


@pytest.mark.needs("metrics", "prometheus", "cgroup2")
def test_every_query_gives_data(rig):
    node, endpoint = GpuNode(rig), Endpoint()
    node.add(0, use=50)
    daemon = node.daemon(endpoint.with_jobs + CONFIG, engine="perf")
    dead = Endpoint()
    prometheus = Prometheus(rig, [endpoint, dead])
    cgroup = rig.cgroup("job")
    given = {"allocated_cpus": 2, "allocated_nodes": 2, "allocated_memory_bytes": GIB}
    daemon.jobs.start("42", cgroup, uid=1234, labels={"user": "ada"}, allocated_gpus="0", **given)
    worker = rig.workload("gate", *["faults=10", "gate"] * 10_000, cgroup=cgroup)
    node.hold(0, {worker.pid: GIB})
    chosen = {"__range": "1h"}

    def filled(query):
        return re.sub(r"\$(\w+)", lambda match: chosen[match[1]], query)

    for variable, value in zip(VARIABLES, ("main", "42"), strict=True):
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        ask = (f"label/{label}/values", {"match[]": filled(series)})
        assert until(lambda ask=ask: prometheus.get(ask[0], **ask[1]), series) == [value]
        chosen[variable["name"]] = value

    def run(target):
        worker.advance()
        query, now = filled(target["expr"]), time.time()
        if target.get("instant"):
            return prometheus.get("query", query=query)["result"]
        span = {"start": str(now - 60), "end": str(now), "step": "1"}
        return prometheus.get("query_range", query=query, **span)["result"]

    def check(panel):
        results = [run(target) for target in panel["targets"]]
        if panel["type"] == "table":
            shown = panel["transformations"][-1]["options"]["renameByName"]
            return all(results) and shown.keys() <= columns(panel, results)
        for target, result in zip(panel["targets"], results, strict=True):
            legend = re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))
            assert all(label in item["metric"] for item in result for label in legend)
            assert len(result) <= 1 or legend
        return all(results)

    for panel in PANELS:
        until(lambda panel=panel: check(panel), f"data for '{panel['title']}'")
    stats = {panel["title"]: filled(panel["targets"][0]["expr"]) for panel in PANELS}
    for title, value in {"Nodes reporting": 1, "Running jobs": 1, "CPUs given to jobs": 2}.items():
        prometheus.wait_for(stats[title], value)
