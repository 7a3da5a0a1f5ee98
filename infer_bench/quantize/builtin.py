"""The built-in quantiser. It folds and calibrates once, then makes INT8 graphs for any choices."""

import contextlib
import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from infer_bench.core.errors import Unsupported
from infer_bench.core.manifest import Manifest
from infer_bench.data.inputs import Inputs
from infer_bench.models import graphs, recipes
from infer_bench.models.recipes import Int8Choices, Int8Recipe
from infer_bench.quantize import (
    barriers,
    equalising,
    folding,
    harmful_roundings,
    layers,
    offsets,
    qdq,
    sensitivity,
    smoothing,
)
from infer_bench.quantize.calibration import Calibrator, Statistics
from infer_bench.quantize.layer_map import LayerMap
from infer_bench.quantize.layers import Interval
from infer_bench.quantize.placement import FIXED_RANGES, Placement, feeding_layers, place
from infer_bench.quantize.sensitivity import Site
from infer_bench.quantize.stepping import Stepper

Kept = frozenset[str]  # nodes in float, as LayerMap's keys
# A share of the multiply-adds. More is a trade of speed for accuracy, which `tune` makes.
_MOST_ALWAYS_FLOAT = 0.2
_FEWEST_LAYERS = 10  # in a model with fewer, none is left in float unasked
_OFFSET_MACS, _FEWEST_OFFSET_ITEMS, _MOST_OFFSET_ITEMS = 2e10, 4, 16  # all are in memory at once


class BuiltinQuantizer:
    def __init__(
        self,
        original: onnx.ModelProto,
        recipe: Int8Recipe,
        model: Manifest,
        items: Inputs,
        scratch: Path,
        threads: int = 0,
    ) -> None:
        self.recipe, self._model = recipe, model
        self._calibrator = Calibrator(items, model.fixed_batch, scratch, threads)
        self._folded = folding.folded(original, recipe, scratch)
        self.layers = LayerMap(original.graph, self._folded.graph)
        self._feeding = feeding_layers(self._folded.graph)
        self._usual = place(self._folded.graph, recipe)
        self.int8_nodes = self._usual.nodes  # where none is kept in float
        weights = graphs.constants(self._folded.graph)
        self._weighted = [node for node in self.int8_nodes if layers.has_int8_kernel(node, weights)]
        self._has_depthwise = any(
            layers.is_depthwise(node, weights[node.input[1]]) for node in self._weighted
        )
        self._models: dict[bool, onnx.ModelProto] = {}
        self._statistics: dict[bool, Statistics] = {}

    def float_model(self, equalise: bool) -> onnx.ModelProto:
        """The graph that is rounded. With nothing to equalise, it is one object either way."""
        if not self._models:
            self._models[False] = self._smoothed(self._folded)
        if equalise not in self._models:
            model = copy.deepcopy(self._folded)
            smoothing.set_factors(model.graph, {})
            moved = equalising.equalise(model.graph)
            self._models[True] = self._smoothed(model) if moved else self._folded
        return self._models[equalise]

    def _placement(self, in_float: tuple[str, ...]) -> Placement:
        if not in_float:
            return self._usual
        graph, keys = self._folded.graph, set(in_float)
        return place(graph, self.recipe, {n.name for n in graph.node if self.layers.key(n) in keys})

    def quantised(self, choices: Int8Choices) -> onnx.ModelProto:
        """The graph has FP32 between its INT8 layers, whatever the recipe."""
        choices = replace(choices, in_float=(*self.always_float, *choices.in_float))
        rounded = self._placement(tuple(self.always_float)).rounded
        smoothing.drop_idle_factors(self.float_model(choices.equalise).graph, rounded)
        model = self._rounded(choices, {})
        if self._has_depthwise and self.recipe.rounds_outputs:
            with contextlib.suppress(Unsupported):  # it cannot be run node by node
                model = self._rounded(choices, self._offsets(model, choices))
        return model

    @cached_property
    def always_float(self) -> Kept:
        """The nodes that stay in float under any choices, since a rounding of theirs is ruinous."""
        if self._model.untrained or len(self._weighted) < _FEWEST_LAYERS:
            return frozenset()
        rounded = self._rounded(Int8Choices(), {}).graph
        stepper = Stepper(self.float_model(False))
        order = {layer: position for position, layer in enumerate(self.layers.layers)}
        sites = sensitivity.int8_sites(rounded, self.layers, stepper)
        sites.sort(key=lambda site: order[site.layer])
        items, threads = self._calibrator.items, self._calibrator.threads

        def snr_db(some: list[Site]) -> list[float]:
            return sensitivity.measure(some, stepper, self._model, items, threads, briefly=True)[0]

        try:
            found = harmful_roundings.find(sites, snr_db)
        except Unsupported:  # it cannot be run node by node
            found = []
        kept: Kept = frozenset()
        for site in found:
            more = kept | self.nodes_rounding(site)
            if self.share(more) <= _MOST_ALWAYS_FLOAT:
                kept = more
        return kept

    def nodes_rounding(self, site: Site) -> Kept:
        """The nodes that must be in float for a site not to be rounded."""

        def rounds_it(node: onnx.NodeProto) -> bool:
            if site.part == sensitivity.WEIGHTS:
                return any(name in site.changes for name in node.input)
            tensors = list(node.input)
            if self.recipe.rounds_outputs and node.op_type not in layers.PRODUCTS:
                tensors += node.output
            return any(self.layers.owners.get(name) == site.layer for name in tensors)

        # A node that folding made has no name to be stored under, and follows its neighbours.
        keys = (self.layers.key(node) for node in self.int8_nodes if rounds_it(node))
        return frozenset(filter(self.layers.is_original, keys))

    def share(self, kept: Kept) -> float:
        """The share of the multiply-adds that can be in INT8 which these nodes do."""
        if not kept:
            return 0
        return sum(self._macs.get(key, 0) for key in kept) / (sum(self._macs.values()) or 1)

    @cached_property
    def _macs(self) -> dict[str, float]:
        by_name = self._calibrator.macs(self._folded)
        return {self.layers.key(node): by_name[node.name] for node in self._weighted}

    def _smoothed(self, model: onnx.ModelProto) -> onnx.ModelProto:
        peaks = self._calibrator.peaks(model)
        smoothing.set_factors(model.graph, smoothing.choose_factors(model.graph, peaks))
        return model

    def _offsets(self, rounded: onnx.ModelProto, choices: Int8Choices) -> dict[str, np.ndarray]:
        stepper = Stepper(self.float_model(choices.equalise))
        items, batch = self._calibrator.items, self._model.fixed_batch or 1
        affordable = round(_OFFSET_MACS / (self._model.macs + 1))
        count = min(max(affordable, _FEWEST_OFFSET_ITEMS), _MOST_OFFSET_ITEMS)
        feeds = [items.batch(at, batch) for at in items.spread(batch, max(count // batch, 1))]
        roundings = sensitivity.int8_changes(rounded.graph, self.layers, stepper)
        return offsets.measure(stepper, roundings, feeds)

    def _rounded(self, choices: Int8Choices, measured: Mapping[str, np.ndarray]) -> onnx.ModelProto:
        exact, placement = self.float_model(choices.equalise), self._placement(choices.in_float)
        statistics = self._calibrated(exact, placement.rounded)
        ranges = self._ranges(placement, statistics, choices.method)
        model = qdq.Writer(
            exact,
            self.recipe,
            placement,
            ranges,
            statistics.means,
            measured,
            choices.per_channel and self.recipe.per_channel,
        ).write()
        in_int8 = {node.name for node in placement.nodes}
        barriers.keep_in_float(model.graph, {node.name for node in self.int8_nodes} - in_int8)
        if self.recipe.rounds_outputs:
            barriers.keep_in_int8(model.graph, in_int8)
        return model

    def _calibrated(self, exact: onnx.ModelProto, tensors: set[str]) -> Statistics:
        statistics = self._statistics.setdefault(exact is not self._folded, Statistics({}, {}))
        if tensors - statistics.histograms.keys():
            # Leaving a node in float can bring a rounding to a tensor that had none.
            inputs = {node.input[0] for node in self._weighted}
            missing = (tensors | inputs | self._usual.rounded) - statistics.histograms.keys()
            found = self._calibrator.statistics(exact, missing, self._feeding)
            statistics.histograms.update(found.histograms)
            statistics.means.update(found.means)
        return statistics

    def _ranges(
        self, placement: Placement, statistics: Statistics, method: str
    ) -> dict[str, Interval]:
        hulls: dict[str, Interval] = {}
        for name in placement.rounded:
            # In a head, the rare large values are the answers.
            own = method if name in self._feeding else recipes.MIN_MAX
            low, high = statistics.histograms[name].range(own)
            lowest, highest = hulls.get(leader := placement.leader(name), (0, 0))
            hulls[leader] = min(low, lowest), max(high, highest)
        for node in placement.nodes:
            if node.op_type in FIXED_RANGES:
                hulls[placement.leader(node.output[0])] = FIXED_RANGES[node.op_type]
        return {name: hulls[placement.leader(name)] for name in placement.rounded}
