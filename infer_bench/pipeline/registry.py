"""The steps and the formats by name, and the plug-ins that add to them."""

from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from infer_bench import engines
from infer_bench.core.artifact import ONNX, Format
from infer_bench.core.errors import NotInstalled, Unsupported, UsageError, one_line
from infer_bench.core.step import Step
from infer_bench.quantize import steps, vendors

ENTRY_POINTS = "infer_bench.steps"
_BUILT_IN: dict[str, Step] = {**steps.RECIPES, **vendors.RECIPES}


@cache
def step_named(name: str) -> Step:
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    points = {point.name: point for point in entry_points(group=ENTRY_POINTS)}
    if name not in points:
        raise Unsupported(
            f"there is no step named '{name}'. Name one of fp32, "
            f"{', '.join([*steps.RECIPES, *points])}, or register it under the entry point "
            f"{ENTRY_POINTS}"
        )
    try:
        step = points[name].load()()
    except Exception as error:  # a plug-in's import may raise anything
        raise Unsupported(
            f"the step '{name}' ({points[name].value}) cannot be loaded: {one_line(repr(error))}. "
            "Mend or reinstall its package"
        ) from error
    if not isinstance(step, Step):
        raise Unsupported(f"the step '{name}' ({points[name].value}) must be a subclass of Step")
    object.__setattr__(step, "name", name)  # it may be a frozen dataclass
    return step


def is_built_in(step: Step) -> bool:
    return type(step).__module__.partition(".")[0] == __name__.partition(".")[0]


def is_installed(step: Step) -> bool:
    """Whether a built-in step has its tools here. Only a worker can ask a plug-in's."""
    try:
        if is_built_in(step):
            step.version()
    except NotInstalled:
        return False
    return True


def variant_formats() -> list[Format]:
    """The formats that `--variant` takes: ONNX, and each engine's own."""
    own = (engines.named(name).own_format for name in engines.registry())
    return list(dict.fromkeys([ONNX, *filter(None, own)]))


def format_named(name: str) -> Format | None:
    return next((each for each in variant_formats() if each.name == name), None)


def format_of(file: Path, flag: str = "") -> Format:
    """The format of a user's file, by its suffix. `flag` says in an error where it was given."""
    suffix = file.suffix.lower()
    if suffix in ONNX.suffixes:  # without importing every engine
        return ONNX
    known = variant_formats()
    if found := next((each for each in known if suffix in each.suffixes), None):
        return found
    *others, last = (f"{each} ({', '.join(each.suffixes)})" for each in known)
    raise UsageError(
        f"{flag or file}: give {', '.join(others)} or {last}. "
        "`export` turns a PyTorch model into ONNX"
    )
