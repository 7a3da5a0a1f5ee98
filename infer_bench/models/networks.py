"""A PyTorch network for each kind of source, with its weights and what it expects as input."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from infer_bench.config.source import (
    ALL_OPEN,
    CATALOGUE,
    Shapes,
    Source,
    how_to_export_torchscript,
    keeps_sizes,
)
from infer_bench.core.errors import UsageError, one_line
from infer_bench.core.manifest import OPEN, Input, Preprocess
from infer_bench.data import digits, samples
from infer_bench.data.arrays import shape_for
from infer_bench.data.classes import imagenet_ids
from infer_bench.models import (
    arguments,
    builtin,
    checkpoint,
    hub,
    module_copies,
    processors,
    torch_file,
)
from infer_bench.models.hf_files import Files
from infer_bench.models.traceable import by_export
from infer_bench.models.untrained import normalise_activations
from infer_bench.standalone.array_samples import normalise
from infer_bench.standalone.picture_input import to_pixels
from infer_bench.workers import user_code

_USUAL_SIZE = 128
EMBEDDING = ("embeddings",)  # the exporter gives the name `embedding` to a tensor of its own
TRACED_NOTE = (
    "the module uses something that cannot be pickled, so PyTorch runs the operators that "
    "torch.export traced from it, and its time is not that of the module's own Python"
)
_FIXED_WEIGHTS_NOTE = (
    "the module computes weights on each call, as weight_norm and pruning do. They were computed "
    "once, so no engine's time includes that"
)


@dataclass
class Network:
    module: Any
    examples: dict[str, Any]  # a batch for each input, by name
    weights: str
    preprocess: Preprocess | None = None
    preprocess_assumed: bool = True
    labels: tuple[str, ...] = ()
    import_paths: tuple[str, ...] = ()
    any_batch: bool = True  # else it runs only at the size of its examples
    notes: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ("logits",)  # only a library's model uses them
    head: str | None = None
    tokenizer: str | None = None  # as JSON
    open_axes: dict[str, list[int]] = field(default_factory=dict)  # of each example, but the batch
    shapes_to_try: Sequence[Shapes] = ()  # where the model, and not the data, says which
    stated: dict[str, Any] = field(default_factory=dict)  # further fields of OnnxMetadata
    to_export: Any = None  # a form of `module` that gives a better graph


@dataclass(frozen=True)
class _Architecture:
    create: Callable[..., Any]  # takes `num_classes`
    shape: tuple[int, ...]
    preprocess: Preprocess | None
    pretrained: Callable[[Path], Any] | None = None
    notes: tuple[str, ...] = ()  # on where `preprocess` departs from the maker's


def build(
    source: Source,
    shapes: Shapes,
    pretrained: Path | None,
    mnist: Path | None,
    hints: Sequence[Shapes] = (),
) -> Network:
    """`hints` are the shapes of some arrays of the data, a usual one first."""
    try:
        network = _build(source, with_numbers(shapes, hints), pretrained, mnist)
    except _DoesNotRun as error:
        if not keeps_sizes(shapes):
            raise
        raise UsageError(f"{error}. Write data for a size that varies, as in 1xdata") from error
    return with_open_axes(network, shapes)


def with_numbers(shapes: Shapes, hints: Sequence[Shapes] = ()) -> Shapes:
    """The shapes to trace at. Without a hint, plain `data` leaves the model's own example."""
    found = {}
    for name, shape in shapes.items():
        hint = shape_for(name, [*shapes], hints[0]) if hints else None
        if hint or shape != (OPEN,):
            usual = ((_USUAL_SIZE,) * len(shape) + (hint or ()))[-len(shape) :]
            found[name] = tuple(b if a == OPEN else a for a, b in zip(shape, usual, strict=True))
    return found


def with_open_axes(network: Network, shapes: Shapes) -> Network:
    axes = {}
    for position, (name, tensor) in enumerate(network.examples.items()):
        shape = shapes.get(name, shapes.get("", ()) if position == 0 else ())
        if shapes == ALL_OPEN:  # the exporter fixes the sizes that the model does
            shape = (OPEN,) * (tensor.dim() - 1)
        if own := [tensor.dim() - len(shape) + n for n, size in enumerate(shape) if size == OPEN]:
            axes[name] = own
    return replace(network, open_axes=axes)


def sample_ranks(source: Source) -> dict[str, int]:
    """The number of axes of a sample, by input. It is empty for a module without an example."""
    if source.kind == "pt2":
        program = torch.export.load(source.target)
        names = program.graph_signature.user_inputs
        return {n.name: n.meta["val"].dim() - 1 for n in program.graph.nodes if n.name in names}
    with contextlib.suppress(_NoExample):
        examples = _build(replace(source, weights=None), {}, None, None).examples
        return {name: tensor.dim() - 1 for name, tensor in examples.items()}
    return {}


class _NoExample(UsageError):
    pass


class _DoesNotRun(UsageError):
    pass


def _build(source: Source, shapes: Shapes, pretrained: Path | None, mnist: Path | None) -> Network:
    torch.manual_seed(0)
    if source.kind in ("function", "module"):
        return _users_module(source, shapes)
    architecture = _architecture(source.kind, source.target)
    if source.weights:
        return _fine_tuned(source, source.weights, architecture, shapes)
    if pretrained and architecture.pretrained:
        module = architecture.pretrained(pretrained)
        network = _network(module, architecture, shapes, f"{source.kind}:{source.target}", source)
        classes = _first_output(network).shape[-1]
        return replace(network, labels=imagenet_ids() if classes == 1000 else ())
    network = _network(architecture.create(), architecture, shapes, "untrained", source)
    if source.target == "lenet5":
        training = digits.mnist(mnist, digits.TRAIN) if mnist else None
        builtin.train(network.module.train(), *(training or digits.shipped_digits(digits.TRAIN)))
        network.module.eval()
        weights = "trained on " + ("MNIST" if training else "scikit-learn's digits")
        return replace(network, weights=weights, labels=tuple("0123456789"))
    normalise_activations(network.module, _realistic_batch(network))
    return network


def _architecture(library: str, name: str) -> _Architecture:
    if library == "own":
        if name == "lenet5":
            return _Architecture(builtin.LeNet5, (1, 28, 28), builtin.LENET_PREPROCESS)
        return _Architecture(builtin.Lstm, (32, 128), None)
    return _from_timm(name) if library == "timm" else _from_torchvision(name)


def _from_timm(name: str) -> _Architecture:
    import timm

    config = timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()

    def pretrained(file: Path) -> Any:
        # `custom_load` is for the .npz of the original release. The hub has it converted.
        overlay = {"file": str(file), "custom_load": config.custom_load and file.suffix == ".npz"}
        return timm.create_model(name, True, pretrained_cfg_overlay=overlay)

    def create(**head: int) -> Any:
        return timm.create_model(name, **head)

    read = processors.of_timm(config.to_dict())
    return _Architecture(create, read.shape, read.preprocess, pretrained, read.notes)


def of_timm_folder(files: Files, source: Source, shapes: Shapes) -> Network:
    """A model that timm saved, with its own weights, classes and preprocessing."""
    import timm

    try:
        module = timm.create_model(f"local-dir:{files.folder}", pretrained=True)
        config = module.pretrained_cfg
        if module.num_classes != config["num_classes"]:  # timm would make a random classifier
            raise ValueError("its model_args and num_classes give two numbers of classes")
        read = processors.of_timm(config)
    except Exception as error:
        raise UsageError(
            f"{source.name}: timm {timm.__version__} cannot load it ({one_line(error, 200)}). "
            "Upgrade timm, or save the model again with timm.models.save_for_hf"
        ) from error
    architecture = _Architecture(lambda: module, read.shape, read.preprocess, notes=read.notes)
    network = _network(module, architecture, with_numbers(shapes), files.weights, source)
    if not (classes := module.num_classes):
        return with_open_axes(replace(network, output_names=EMBEDDING), shapes)
    names = config.get("label_names") or (imagenet_ids() if classes == 1000 else ())
    if isinstance(names, dict):  # by class number
        names = [names.get(str(n), "") for n in range(classes)]
    labels = tuple(map(str, names)) if len(names) == classes else ()
    return with_open_axes(replace(network, labels=labels), shapes)


def _from_torchvision(name: str) -> _Architecture:
    from torchvision.models import get_model

    weights = hub.torchvision_weights(name)
    steps = weights.transforms()
    size, mean, std = steps.crop_size[0], tuple(steps.mean), tuple(steps.std)
    crop = size / steps.resize_size[0]
    # As they are with their published weights, less the heads that serve training only.
    inception = {"aux_logits": False, "init_weights": False, "transform_input": True}
    options = inception if name in ("googlenet", "inception_v3") else {}
    return _Architecture(
        lambda **head: get_model(name, **options, **head),
        (3, size, size),
        Preprocess("crop", crop, steps.interpolation.value, mean=mean, std=std),
        lambda file: get_model(name, weights=weights),  # reads the file from torch's hub cache
    )


def _network(
    module: Any, architecture: _Architecture, shapes: Shapes, weights: str, source: Source
) -> Network:
    usual = architecture.shape
    shape = next(iter(shapes.values()), usual)
    shape = (usual[0], *shape) if (len(shape), len(usual)) == (2, 3) else shape[-len(usual) :]
    examples = {"input": torch.randn(2, *shape)}
    preprocess, notes = architecture.preprocess, architecture.notes
    network = Network(module.eval(), examples, weights, preprocess, bool(notes), notes=notes)
    check_runs(network, source.name)
    return network


def _fine_tuned(source: Source, file: Path, architecture: _Architecture, shapes: Shapes) -> Network:
    saved = checkpoint.read(file, source.weights_key)
    try:
        tensors = checkpoint.matched_to(saved, architecture.create(), source.name)
    except checkpoint.Mismatch as mismatch:
        twin = CATALOGUE[source.name].twin if source.name in CATALOGUE else None
        with contextlib.suppress(checkpoint.Mismatch):
            if twin:
                other = replace(source, name=f"torchvision:{twin}")
                return _fine_tuned(other, file, _from_torchvision(twin), shapes)
        raise mismatch
    classes = len([tensor for tensor in tensors.values() if tensor.dim() >= 2][-1])
    module = architecture.create(num_classes=classes)
    checkpoint.load_into(module, saved, source.name)
    network = _network(module, architecture, shapes, file.name, source)
    labels = saved.classes if len(saved.classes) == classes else ()
    return replace(
        network, preprocess_assumed=True, labels=labels, notes=network.notes + saved.notes
    )


def _users_module(source: Source, shapes: Shapes) -> Network:
    if source.kind == "module":
        paths, made = torch_file.load_from_caller(Path(source.target))
        return replace(_callers_module(made, source, shapes), import_paths=paths)
    make = user_code.load(source.target)
    try:
        made = make if isinstance(make, torch.nn.Module) else make()
    except Exception as error:
        raise UsageError(
            f"{source.name} failed ({type(error).__name__}: {one_line(error, 200)}). "
            "It is called without arguments"
        ) from error
    paths = (user_code.import_path(source.target),)
    return replace(of_users_module(made, source, shapes), import_paths=paths)


def _callers_module(made: Any, source: Source, shapes: Shapes) -> Network:
    """A copy that lacks a part of the module must give what the caller traced from the whole."""
    file = Path(source.target).parent / torch_file.CALLERS_TRACE
    if not file.exists():
        return of_users_module(made, source, shapes)
    (left_out, trace), fault = torch_file.load(file), "its copy gives other outputs"
    try:
        network = of_users_module(made, source, shapes)
        # Other weights are meant to give other outputs.
        if not trace or source.weights or module_copies.same_outputs(network.module, *trace):
            return network
    except Exception as error:
        fault = one_line(error, 300)
    if trace and not source.weights:
        network = of_users_module(trace, source, shapes)
        if [t.shape for t in network.examples.values()] == [t.shape for t in trace[1]]:
            return replace(network, notes=(TRACED_NOTE,))
    raise UsageError(
        f"{source.name} holds a {' and a '.join(left_out)}, which cannot be sent to another "
        f'process ({fault}). Give a function that makes it, as "file.py:function"'
    )


def traced(network: Network) -> Any:
    """The network as PyTorch's own layers and operators, which can always be pickled."""
    examples, any_size = list(network.examples.values()), bool(network.open_axes)
    module = by_export(network.module, examples, network.any_batch, any_size)
    check_copy(module, network)
    return module


def check_copy(module: Any, network: Network) -> None:
    for each in [_at_batch(network, size) for size in (1, 3)] if network.any_batch else [network]:
        if not module_copies.same_outputs(network.module, module, list(each.examples.values())):
            raise ValueError("its copy gives other outputs")


def of_users_module(made: Any, source: Source, shapes: Shapes) -> Network:
    """`made` is a module, or a pair of a module and its example inputs."""
    module, given = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not isinstance(module, torch.nn.Module):
        raise UsageError(
            f"{source.name} gave a {type(made).__name__}. "
            "It must give an nn.Module, or (module, example inputs)"
        )
    if isinstance(module, torch.jit.ScriptModule):
        raise UsageError(f"{source.name} is TorchScript. {how_to_export_torchscript()}")
    weights, labels, notes = "the module's own", tuple[str, ...](), tuple[str, ...]()
    if source.weights:
        saved = checkpoint.read(source.weights, source.weights_key)
        checkpoint.load_into(module, saved, source.name)
        weights, labels, notes = source.weights.name, saved.classes, saved.notes
    module, given = arguments.positional(module.cpu().float().eval(), given, source.name)
    examples = _examples(module, given, shapes, source.name)
    network = Network(module, examples, weights, labels=labels, notes=notes)
    network = _at_a_batch_that_runs(network, source.name)
    fixed = module_copies.with_fixed_weights(module, list(network.examples.values()))
    if fixed is module:
        return network
    return replace(network, module=fixed, notes=(*notes, _FIXED_WEIGHTS_NOTE))


def _at_a_batch_that_runs(network: Network, name: str) -> Network:
    runs = {size: _runs(_at_batch(network, size)) for size in (1, 2, 3)}
    if all(runs.values()):
        return _at_batch(network, 2)
    if not _runs(network) and any(runs.values()):
        network = _at_batch(network, next(size for size in runs if runs[size]))
    check_runs(network, name)
    return replace(network, any_batch=False)


def _at_batch(network: Network, size: int) -> Network:
    examples = {k: torch.cat([t[:1]] * size) if t.dim() else t for k, t in network.examples.items()}
    return replace(network, examples=examples)


def _runs(network: Network) -> bool:
    with contextlib.suppress(Exception):
        return _first_output(network) is not None
    return False


def _examples(module: Any, given: Any, shapes: Shapes, name: str) -> dict[str, Any]:
    names = arguments.positional_names(module)
    if given is None and not shapes:
        raise _NoExample(
            f"{name}: the size of its input is unknown. Give one sample's, as in "
            "--shape 3x224x224, or return (module, example inputs)"
        )
    listed = [] if given is None else given if isinstance(given, (tuple, list)) else [given]
    tensors = [torch.as_tensor(value).cpu() for value in listed]
    tensors = tensors or [torch.zeros(1, *shape) for shape in shapes.values()]
    names += [f"input{n}" for n in range(len(names), len(tensors))]
    examples = {}
    for position, (key, tensor) in enumerate(zip(names, tensors, strict=False)):
        shape = shapes.get(key, shapes.get("") if position == 0 else None)
        if shape:
            shape = (tensor.shape[1], *shape) if (len(shape), tensor.dim()) == (2, 4) else shape
            tensor = torch.from_numpy(np.resize(tensor.numpy(), (1, *shape)))
        examples[key] = tensor.float() if tensor.is_floating_point() else tensor
    return examples


def _first_output(network: Network) -> Any:
    return torch_file.run(network.module, network.examples.values())[0]


def check_runs(network: Network, name: str) -> None:
    try:
        _first_output(network)
    except Exception as error:
        shapes = ", ".join("x".join(map(str, t.shape[1:])) for t in network.examples.values())
        raise _DoesNotRun(
            f"{name} does not run on samples of {shapes} ({one_line(error, 200)}). Check --shape"
        ) from error


def _realistic_batch(network: Network, size: int = 8) -> Any:
    shape = tuple(network.examples["input"].shape[1:])
    if not network.preprocess:
        return torch.randn(size, *shape)
    spec, photos = Input("input", "float32", shape), samples.sample_photos(seed=2)
    pixels = np.stack([to_pixels(photos.read(n), spec, network.preprocess) for n in range(size)])
    return torch.from_numpy(normalise(pixels, spec, network.preprocess))
