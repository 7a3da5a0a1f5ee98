"""Two profiles of one model, side by side on its own layers.

Layers that either engine fuses share a row, so that both of its times are for the same work.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from infer_bench.commands.explain.kernel_mapping import Node, Placed, lead, place
from infer_bench.core.grouping import grouped
from infer_bench.engines.kernels import LAYOUT, PRECISION, Profile

_Label = tuple[str, tuple[str, ...]]  # a row's operator, and the other layers in it


@dataclass(frozen=True)
class Share:
    ms: float
    precision: str  # the one in which most of that time was spent


@dataclass(frozen=True)
class LayerRow:
    name: str
    operator: str
    fused: tuple[str, ...]  # the other layers in it
    cells: tuple[Share | None, ...]  # None: that cell ran no kernel for it

    @property
    def times_ms(self) -> list[float]:
        return [share.ms if share else 0.0 for share in self.cells]


@dataclass(frozen=True)
class KernelCall:
    layer: str | None  # None for a conversion
    operator: str
    kernel: str
    precision: str
    converts: str | None
    ms: float


@dataclass(frozen=True)
class Totals:
    """The first four fields add up to `call_ms`."""

    layers_ms: float
    layout_ms: float
    precision_ms: float
    outside_ms: float
    call_ms: float
    steps: tuple[KernelCall, ...]


@dataclass(frozen=True)
class LayerTimes:
    layers: tuple[LayerRow, ...]  # slowest first
    operators: tuple[LayerRow, ...]
    totals: tuple[Totals, ...]


def layer_times(profiles: Sequence[Profile], nodes: Sequence[Node]) -> LayerTimes:
    placed = [place(profile.kernels, nodes) for profile in profiles]
    groups = _groups([kernel for cell in placed for kernel in cell], nodes)
    about = {layer: _describe(group) for group in groups for layer in {n.layer for n in group}}
    labels: dict[str, _Label] = {}
    totals = []
    for profile, cell in zip(profiles, placed, strict=True):
        steps = []
        for each in cell:
            kernel, name = each.kernel, None
            if not each.converts:
                name, operator, fused = (
                    about[nodes[each.nodes[0]].layer] if each.nodes else _unplaced(each)
                )
                labels[name] = operator, fused
            operator = kernel.operator if each.converts else each.operator
            steps.append(
                KernelCall(name, operator, kernel.name, kernel.precision, each.converts, kernel.ms)
            )
        totals.append(_totals(profile.call_ms, steps))
    layers = _rows(totals, lambda step: step.layer or "", labels.__getitem__)
    operators = _rows(totals, lambda step: step.operator, lambda operator: (operator, ()))
    return LayerTimes(layers, operators, tuple(totals))


def _groups(kernels: Sequence[Placed], nodes: Sequence[Node]) -> list[list[Node]]:
    together: dict[str, frozenset[str]] = {}
    for kernel in kernels:
        layers = {nodes[n].layer for n in kernel.nodes}
        joined = frozenset(layers.union(*(together.get(layer, ()) for layer in layers)))
        together |= dict.fromkeys(joined, joined)
    return grouped((n for n in nodes if n.layer in together), lambda node: together[node.layer])


def _describe(group: Sequence[Node]) -> tuple[str, str, tuple[str, ...]]:
    first = lead(group)
    # No layer with weights hides behind another's name.
    named = dict.fromkeys([first.layer, *(n.layer for n in group if n.multiplies and n.on_data)])
    fused = dict.fromkeys(node.layer for node in group if node.layer not in named)
    return " & ".join(named), first.type, tuple(fused)


def _unplaced(placed: Placed) -> tuple[str, str, tuple[str, ...]]:
    kernel = placed.kernel
    name = kernel.name if kernel.is_module else f"({kernel.operator}, not in the graph)"
    return name, placed.operator, ()


def _totals(call_ms: float, steps: list[KernelCall]) -> Totals:
    parts = [sum(s.ms for s in steps if s.converts == kind) for kind in (None, LAYOUT, PRECISION)]
    layers_ms, layout_ms, precision_ms = parts
    return Totals(layers_ms, layout_ms, precision_ms, call_ms - sum(parts), call_ms, tuple(steps))


def _rows(
    totals: Sequence[Totals], by: Callable[[KernelCall], str], label: Callable[[str], _Label]
) -> tuple[LayerRow, ...]:
    """A row for each name that `by` gives, the slowest first."""
    times: dict[str, list[dict[str, float]]] = defaultdict(lambda: [{} for _ in totals])
    for cell, total in enumerate(totals):
        for step in total.steps:
            if not step.converts:
                by_precision = times[by(step)][cell]
                by_precision[step.precision] = by_precision.get(step.precision, 0) + step.ms
    rows = [LayerRow(name, *label(name), tuple(map(_share, c))) for name, c in times.items()]
    return tuple(sorted(rows, key=lambda row: -max(row.times_ms)))


def _share(ms: dict[str, float]) -> Share | None:
    return Share(sum(ms.values()), max(ms, key=ms.__getitem__)) if ms else None
