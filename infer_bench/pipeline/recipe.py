"""The steps that lead from an exported model to the file that an engine builds from."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass, replace

from infer_bench import engines
from infer_bench.core.artifact import MODULE, ONNX, Format
from infer_bench.core.cell import EngineSpec
from infer_bench.core.errors import Unsupported
from infer_bench.core.manifest import Sizes
from infer_bench.core.precision import Precision, Quantizer
from infer_bench.core.serialization import to_plain
from infer_bench.core.step import Step
from infer_bench.engines.base import Target
from infer_bench.engines.targets import as_stated
from infer_bench.models import recipes
from infer_bench.pipeline.registry import is_built_in, step_named
from infer_bench.pipeline.runner import label_of
from infer_bench.quantize import vendors
from infer_bench.quantize.steps import FixSizes, LowerOpset, Quantize


@dataclass(frozen=True, eq=False)
class Recipe:
    steps: tuple[Step, ...] = ()
    start: Format = ONNX  # the form of the exported model that the first step takes
    engine_options: Mapping[str, str] = field(default_factory=dict)
    engine_python: str | None = None
    for_text: "Recipe | None" = None  # what a text transformer gets instead
    needs_fixed_shapes: bool = False

    @classmethod
    def of(cls, *steps: str | Step) -> "Recipe":
        return cls(tuple(_step(each) for each in steps if each != recipes.FP32))

    @property
    def name(self) -> str:
        return "+".join(step.name for step in self.steps) or recipes.FP32

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(label_of(step, self.options_of(step)) for step in self.steps)

    @property
    def gives(self) -> Format:
        return self.steps[-1].gives if self.steps else self.start

    @property
    def needs_calibration(self) -> bool:
        return any(step.needs_calibration for step in self.steps)

    @property
    def own_int8(self) -> str | None:
        """The name of the step that runs the built-in quantiser, if there is one."""
        return next((step.name for step in self.steps if isinstance(step, Quantize)), None)

    def options_of(self, step: Step) -> dict[str, str]:
        return {key: self.engine_options.get(key, own.default) for key, own in step.options.items()}

    def stages(self) -> Iterator["Recipe"]:
        """The recipe as far as its first step, then as far as its second, and so on."""
        return (replace(self, steps=self.steps[: n + 1]) for n in range(len(self.steps)))

    def as_far_as(self, is_kept: Callable[[Format], bool]) -> "Recipe":
        """The steps before the first whose format is not kept."""
        kept = itertools.takewhile(lambda step: is_kept(step.gives), self.steps)
        for_text = self.for_text and self.for_text.as_far_as(is_kept)
        return replace(self, steps=tuple(kept), for_text=for_text)

    def for_any_model(self) -> "Recipe":
        return replace(self, for_text=None)

    def fixed_at(self, sizes: Sizes) -> "Recipe":
        """Sizes are fixed after our own steps, which take any, and so are run once for all."""
        if self.start != ONNX or any(isinstance(step, FixSizes) for step in self.steps):
            return self
        ours = (*itertools.takewhile(is_built_in, self.steps),)
        return replace(self, steps=(*ours, FixSizes(sizes), *self.steps[len(ours) :]))

    def without_rounding(self, stored_as: str) -> "Recipe":
        """Drop the steps that round, since a model that is FP16 or INT8 is not rounded again."""
        for step in self.steps:
            if step.precision and step.takes != step.gives:
                raise Unsupported(
                    f"the file is already {stored_as}, and '{step.name}' would round it again. "
                    "Give the FP32 original"
                )
        return replace(self, steps=tuple(step for step in self.steps if not step.precision))

    def lowered(self, opset: int) -> "Recipe":
        """Lower the last graph's opset. The runtimes that need this make FP16 themselves."""
        graphs = self.as_far_as(lambda each: each == ONNX).steps
        kept = (step for step in graphs if step.precision != Precision.FP16)
        return replace(self, steps=(*kept, LowerOpset(opset), *self.steps[len(graphs) :]))


def recipe_for(spec: EngineSpec, target: Target, quantizer: Quantizer | None = None) -> Recipe:
    """Raise Unsupported if the engine's steps do not fit each other or the quantiser."""
    engine = engines.named(spec.name)
    named = engine.recipe(target)
    listed = named if isinstance(named, (list, tuple)) else [named]
    try:
        steps = Recipe.of(*listed).steps
        start = _first_format(steps, engine.takes)
    except Unsupported as error:
        raise Unsupported(f"the recipe of {spec.name} at {target.precision}: {error}") from error
    fixed = not as_stated(spec.name, "takes_any_size", target)
    recipe = Recipe(steps, start, target.options, spec.python, needs_fixed_shapes=fixed)
    if for_text := as_stated(spec.name, "text_recipe", target):
        recipe = replace(recipe, for_text=replace(recipe, steps=Recipe.of(*for_text).steps))
    return recipe if quantizer in (None, Quantizer.BUILTIN) else _by_vendor(recipe, quantizer)


def _step(given: str | Step) -> Step:
    """A worker makes the step again from its fields, and would lose any other argument."""
    step = given if isinstance(given, Step) else step_named(str(given))
    try:
        if is_dataclass(step):
            to_plain(step)
        elif step is given and inspect.signature(type(step)).parameters:
            raise TypeError("it is no dataclass")
    except TypeError as error:
        raise Unsupported(
            f"the arguments of the step '{step.name}' cannot be sent to a worker: {error}. "
            "Make it a dataclass of plain values"
        ) from error
    return step


def _first_format(steps: tuple[Step, ...], built_from: Format) -> Format:
    takers = [*((f"'{step.name}'", step.takes) for step in steps), ("its build", built_from)]
    start = MODULE if takers[0][1] == MODULE else ONNX
    for given, (taker, taken) in zip([start, *(s.gives for s in steps)], takers, strict=True):
        if given != taken:
            raise Unsupported(f"{taker} takes {taken}, and is given {given}. Add a step between")
    return start


def _by_vendor(recipe: Recipe, quantizer: Quantizer | None) -> Recipe:
    if recipe.start == MODULE:
        raise Unsupported(
            "PyTorch runs no ONNX graph, which is what a vendor's quantiser makes. "
            "Use --engine ort,openvino, or --quantizer builtin"
        )
    if not (ours := recipe.own_int8):
        raise Unsupported("this engine is given no INT8 graph. Use --quantizer builtin")
    assert quantizer
    if quantizer != Quantizer.ORT_DYNAMIC:
        theirs: Step = vendors.in_place_of(ours, quantizer)
        recipe = recipe.for_any_model()
    elif recipes.INT8[ours].symmetric:
        raise Unsupported("TensorRT has no dynamic INT8. Use --quantizer builtin,modelopt")
    else:
        theirs = step_named(recipes.dynamic_in_place_of(ours))
    steps = (theirs if isinstance(step, Quantize) else step for step in recipe.steps)
    return replace(recipe, steps=tuple(steps))
