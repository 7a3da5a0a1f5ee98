"""Worker tasks that follow a graph's drift from layer to layer. They import ONNX when they run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from infer_bench.commands.explain.layer_errors import Ranking, Stage, Taps
from infer_bench.core.drift import IDENTICAL_DB, Sensitivity, as_noise, decibels, together_db
from infer_bench.core.manifest import Manifest
from infer_bench.core.precision import Precision
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import read_calls
from infer_bench.models import recipes
from infer_bench.workers.server import heartbeat

_STAGE_CALLS = 8


@dataclass
class _Energies:
    """The energies of the signal and the noise in each channel of one tensor."""

    channels_first: bool
    sums: np.ndarray = field(default_factory=lambda: np.zeros((2, 1)))
    lacks_channels: bool = False  # that axis has each item's own size

    def add(self, expected: np.ndarray, actual: np.ndarray) -> None:
        finite = np.isfinite(expected)
        signal = np.where(finite, expected, 0).astype("f8")
        both = np.stack([signal, np.where(finite, actual.reshape(signal.shape), 0) - signal])
        axis = 2 if signal.ndim > 1 and (self.channels_first or signal.ndim > 3) else signal.ndim
        own = (both**2).sum(tuple({*range(1, both.ndim)} - {axis})).reshape(2, -1)
        if self.sums.shape[1] not in (1, own.shape[1]) or self.lacks_channels:
            self.sums, own, self.lacks_channels = (
                *(s.sum(1)[:, None] for s in (self.sums, own)),
                True,
            )
        self.sums = self.sums + own

    def snr_db(self) -> tuple[float, float]:
        if not np.isfinite(self.sums).all():
            return -IDENTICAL_DB, -IDENTICAL_DB
        whole, (signal, noise) = decibels(*self.sums.sum(1)), self.sums
        live = signal > 0
        return whole, decibels(1, np.median(noise[live] / signal[live])) if live.any() else whole


class LayerDrift:
    """The FP32 graph, and the roundings that `rounded`, its version at `precision`, has."""

    def __init__(
        self,
        graph: Path,
        rounded: Path,
        precision: Precision,
        recipe: str,
        model: Manifest,
        inputs: Path,
        scratch: Path,
    ) -> None:
        from infer_bench.models import graphs, metadata
        from infer_bench.models.output_kinds import selected
        from infer_bench.quantize import equalising, folding, sensitivity, smoothing
        from infer_bench.quantize.layer_map import LayerMap
        from infer_bench.quantize.stepping import Stepper

        self._rounded, self._model, self._items = rounded, model, Inputs(inputs, model.inputs)
        original = graphs.read(graph)
        int8 = recipes.INT8.get(recipe)
        quantised = graphs.read(rounded).graph if int8 else None
        folded = folding.folded(original, int8, scratch, quantised)
        if int8 and (choices := metadata.read(original).int8) and choices.equalise:
            equalising.equalise(folded.graph)
        if quantised:
            smoothing.set_factors(folded.graph, smoothing.factors_in(quantised))
        self._layers = layers = LayerMap(original.graph, folded.graph)
        self._stepper = Stepper(folded)
        self._sites = []
        self._changes = None
        if quantised:
            self._sites = sensitivity.int8_sites(quantised, layers, self._stepper)
            self._changes = sensitivity.int8_changes(quantised, layers, self._stepper)
        elif precision not in (Precision.FP32, Precision.INT8):
            self._sites = sensitivity.float_sites(precision, layers, self._stepper)
        self._batch = batch = model.fixed_batch or 1
        self._starts = tuple(self._items.spread(batch, _STAGE_CALLS))
        values, picked = self._stepper.run(self._items.batch(0, batch)), selected(folded.graph)
        self._watched = {
            layer: tensor
            for layer in layers.layers
            if layer in layers.makers
            and (tensor := layers.activated(layer)) not in picked
            and values[tensor].dtype == np.float32
        }
        self._tapped: dict[str, str] = {}

    def tap(self, folder: Path) -> Taps:
        """Write the rounded graph with each layer's result as one more output."""
        from onnx import TensorProto, helper

        from infer_bench.models import graphs
        from infer_bench.models.names import Names
        from infer_bench.quantize import qdq

        model = graphs.read(self._rounded)
        graph, free, names = model.graph, Names(model.graph), []
        present = {name: name for name in graphs.made(graph)}
        for tensor, rounding in qdq.roundings(graph, self._layers.owners).items():
            present[tensor] = rounding.result
        self._tapped = {layer: name for layer, name in self._watched.items() if name in present}
        for number, tensor in enumerate(self._tapped.values()):
            names.append(name := free.new(f"infer_bench_tap_{number}"))
            float32 = TensorProto.FLOAT
            graph.node.append(helper.make_node("Cast", [present[tensor]], [name], name, to=float32))
            graph.output.append(helper.make_tensor_value_info(name, float32, None))
        graphs.write(model, folder)
        share = len(self._tapped) / max(len(self._watched), 1)
        return Taps(tuple(names), self._batch, self._starts, share)

    def recorded_stages(self, file: Path) -> list[Stage]:
        """The stages, from the outputs that an engine gave for the graph that `tap` wrote."""
        own = len(self._model.outputs)
        calls = (call[own:] for call in read_calls(file, own + len(self._tapped)))
        return self._stages(self._tapped, zip(self._exact(), calls, strict=True))

    def simulated_stages(self) -> list[Stage]:
        changes = self._changes or {t: f for site in self._sites for t, f in site.changes.items()}

        def rounded(values: dict[str, np.ndarray]) -> list[np.ndarray]:
            after = self._stepper.rerun(values, changes)
            return [after[tensor] for tensor in self._watched.values()]

        pairs = ((values, rounded(values)) for values in self._exact())
        return self._stages(self._watched, pairs) if changes else []

    def sensitivities(self, threads: int) -> Ranking:
        from infer_bench.quantize.sensitivity import OUTPUT, WEIGHTS, measure

        if not self._sites:
            return Ranking((), 0)
        figures, used = measure(self._sites, self._stepper, self._model, self._items, threads)
        parts: dict[str, dict[str, float]] = {}
        for site, snr_db in zip(self._sites, figures, strict=True):
            parts.setdefault(site.layer, {})[site.part] = snr_db
        total, layers = sum(map(as_noise, figures)), self._layers
        found = [
            Sensitivity(
                layers.name(layer),
                layers.operator(layer),
                together_db(list(each.values())),
                each.get(WEIGHTS),
                each.get(OUTPUT),
                sum(map(as_noise, each.values())) / total,
            )
            for layer, each in parts.items()
        ]
        # Of layers that each spoil the outputs altogether, the first is the cause.
        order = {layers.name(layer): n for n, layer in enumerate(layers.layers)}
        return Ranking(tuple(sorted(found, key=lambda s: (s.snr_db, order[s.layer]))), used)

    def _exact(self) -> Iterator[dict[str, np.ndarray]]:
        for start in self._starts:
            heartbeat()
            yield self._stepper.run(self._items.batch(start, self._batch))

    def _stages(
        self,
        tensors: dict[str, str],
        calls: Iterable[tuple[dict[str, np.ndarray], Sequence[np.ndarray]]],
    ) -> list[Stage]:
        layers = self._layers
        energies = {layer: _Energies("Conv" in layers.operator(layer)) for layer in tensors}
        for exact, actual in calls:
            for (layer, tensor), got in zip(tensors.items(), actual, strict=True):
                energies[layer].add(exact[tensor], got)
        return [
            Stage(layers.name(layer), layers.operator(layer), *each.snr_db())
            for layer, each in energies.items()
        ]
