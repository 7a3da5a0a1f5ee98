"""An explanation's typical calls as a trace in Chrome's JSON format, which Perfetto opens."""

from collections.abc import Iterator
from typing import Any

from infer_bench.commands.explain.layer_times import Totals
from infer_bench.commands.explain.workflow import Explanation


def trace(found: Explanation) -> dict[str, Any]:
    cells = enumerate(zip(found.cells, found.time.totals, strict=True), 1)
    events = [event for pid, (side, totals) in cells for event in _track(pid, side.name, totals)]
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _track(pid: int, name: str, totals: Totals) -> Iterator[dict[str, Any]]:
    """Kernels end to end, in the order that they ran. Not every profiler says when each began."""

    def span(label: str, category: str, start_ns: int, ns: int, **args: str) -> dict[str, Any]:
        times = {"ts": start_ns / 1e3, "dur": ns / 1e3}
        return {"name": label, "cat": category, "ph": "X", **where, **times, "args": args}

    where = {"pid": pid, "tid": pid}
    lengths_ns = [round(step.ms * 1e6) for step in totals.steps]
    call_ns, at_ns = max(round(totals.call_ms * 1e6), sum(lengths_ns)), 0
    yield {"name": "process_name", "ph": "M", **where, "args": {"name": name}}
    yield {"name": "thread_name", "ph": "M", **where, "args": {"name": "a typical call"}}
    yield span("call", "call", 0, call_ns)
    for step, ns in zip(totals.steps, lengths_ns, strict=True):
        label = step.layer or f"{step.converts} conversion"
        about = {"kernel": step.kernel, "operator": step.operator, "precision": step.precision}
        yield span(label, step.converts or "layer", at_ns, ns, **about)
        at_ns += ns
    if call_ns > at_ns:
        yield span("outside any layer", "outside", at_ns, call_ns - at_ns)
