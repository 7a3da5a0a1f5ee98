"""What is known about an exported model, as plain values that any process can read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from infer_bench.core.precision import Precision, StoredForm
from infer_bench.core.task import BoxRules, TaskKind

if TYPE_CHECKING:
    import numpy as np

GRAPH_FILE = "model.onnx"
TOKENIZER_FILE = "tokenizer.json"  # beside the graph of a model that takes texts
BATCH_SYMBOL = "batch"  # the name of the batch size in an exported graph
OPEN = -1  # a size that a file leaves open
Sizes = dict[str, int]  # of one item, by the name of each open size
DERIVED_SIZE = "?"  # names an output's size that varies, but holds no padding to cut off
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    shape: tuple[int, ...]  # of one sample, without the batch axis. An open size is a usual one
    batch_axis: int | None = 0  # None: one value serves the whole batch, like a threshold
    valid_range: tuple[float, ...] | None = None  # lowest and highest value to synthesise
    size_names: tuple[str, ...] = ()  # by axis of `shape`, if any is open: its size's name, or ""
    pad_value: int | None = None  # set if padding with it is shown to change no answer
    is_state: bool = False  # a cache, a past or a recurrent state, which the last call gave

    def with_sizes(self, sizes: Sizes) -> "Input":
        names = self.size_names or ("",) * len(self.shape)
        return replace(self, shape=tuple(map(sizes.get, names, self.shape)))

    def shape_at(self, batch: int) -> tuple[int, ...]:
        if self.batch_axis is None:
            return self.shape
        return (*self.shape[: self.batch_axis], batch, *self.shape[self.batch_axis :])

    @property
    def image_layout(self) -> str | None:
        """The layout, `chw` or `hwc`, if a sample looks like a picture."""
        if self.is_state:
            return None
        if len(self.shape) != 3 or self.dtype not in ("float16", "float32", "float64", "uint8"):
            return None
        for layout, channels in (("chw", 0), ("hwc", 2)):
            sides = [side for axis, side in enumerate(self.shape) if axis != channels]
            if self.shape[channels] in (1, 3) and min(sides) >= 8:
                return layout
        return None

    @property
    def is_grey(self) -> bool:
        return self.shape[0 if self.image_layout == "chw" else 2] == 1


@dataclass(frozen=True)
class Output:
    name: str
    # `classes`: class scores. `vector`: class scores only if labels say so, else an embedding.
    # `selection`: rows picked by score, in no fixed order or number. `random`: differs from call to
    # call. `tensor`: anything else.
    kind: str = "tensor"
    width: int | None = None  # of `classes` and `vector`
    levels: bool = False  # integers that are rounded quantities, so near is nearly right
    # One number an item, which names a class if labels say so: a `probability` or `logit` of the
    # second of two, or an `index`. Or a vector that may be an `embedding`.
    form: str | None = None
    index_of: int | None = None  # how many classes an `index` is picked from, if the graph says
    size_names: tuple[str, ...] = ()  # as an input's, but with the batch axis
    score: str | None = None  # of an `index` that is the model's own decision: the output it is on

    @property
    def names_a_class(self) -> bool:
        return self.form in ("probability", "logit", "index")

    @property
    def cut(self) -> float:
        """Over this, a probability or a logit names the second class."""
        return 0.5 if self.form == "probability" else 0


def number_for_a_class(outputs: Sequence[Output]) -> Output | None:
    """The model's own decision goes before our reading of its score."""
    numbers = [output for output in outputs if output.names_a_class]
    return min(numbers, key=lambda output: not output.score, default=None)


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    shape: tuple[int, ...] | None  # with the batch axis; None if even the rank is open

    def __str__(self) -> str:
        if self.shape is None:
            return f"'{self.name}' ({self.dtype})"
        sizes = "x".join("?" if size == OPEN else str(size) for size in self.shape)
        return f"'{self.name}' ({sizes or 'one value'}, {self.dtype})"


@dataclass(frozen=True)
class Preprocess:
    """A picture is resized, and each value becomes (pixel / 255 × scale − mean) / std."""

    resize: str = "crop"  # one of task.RESIZES
    crop: float = 0.875
    interpolation: str = "bilinear"
    scale: float = 1.0
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    channels: str = "rgb"

    @property
    def resizing(self) -> str:
        name = "centre crop" if self.resize == "crop" else self.resize
        return f"{name} {self.crop:g}" if "crop" in self.resize else name

    def __str__(self) -> str:
        method = "OpenCV's bilinear" if self.interpolation == "opencv" else self.interpolation
        return (
            f"{self.resizing}, {method}, {self.channels.upper()}, "
            f"pixels 0 to {self.scale:g}, mean {_listed(self.mean)}, std {_listed(self.std)}"
        )


def _listed(values: tuple[float, ...]) -> str:
    return ",".join(f"{value:g}" for value in values)


def open_sizes_of(specs: tuple[Input, ...]) -> Sizes:
    pairs = (pair for s in specs for pair in zip(s.size_names, s.shape, strict=False))
    return {name: size for name, size in pairs if name}


@dataclass(frozen=True)
class SizeRange:
    """The items' own sizes, for an engine that must know them when it builds."""

    least: Sizes
    usual: Sizes
    most: Sizes
    buckets: tuple[Sizes, ...]  # the smallest first. Empty if there would be too many


@dataclass(frozen=True)
class Manifest:
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    parameters: int
    macs: int  # multiply-adds for one sample
    weights: str  # where they came from, or `untrained`
    preprocess: Preprocess | None = None
    preprocess_assumed: bool = False
    labels: tuple[str, ...] = ()  # class names in output order; WordNet ids for ImageNet
    fixed_batch: int | None = None
    per_item: bool = True  # every output has one leading row for each sample
    stored_precision: str = Precision.FP32.value  # plain text, since plug-ins are handed it
    torch_file: str | None = None  # beside the graph, if the model exists in PyTorch too
    import_paths: tuple[str, ...] = ()  # where the classes of a user's module are found
    notes: tuple[str, ...] = ()
    why_fixed: str | None = None
    batch_alters_outputs: bool = False  # by design, so the reference must run at the same batch
    head: str | None = None  # one of task.HEADS, if its file names one
    rescued: bool = False  # its file holds the INT8 choices of a rescue
    computes_in: str | None = None  # if only its weights are narrow
    compression: str | None = None  # in words, where `stored_precision` alone would mislead
    # Of a file in an engine's own format: what it has for each of `inputs`, then of `outputs`.
    file_ports: tuple[Port, ...] = ()
    batches: tuple[int, ...] = ()  # the least and the most that it takes, if it has such limits
    training_mode: str | None = None  # the layers that are in it, in words
    tokenizer: str | None = None  # the hash of its TOKENIZER_FILE
    preprocess_given: tuple[str, ...] = ()  # the fields of `preprocess` that are no guess
    value_dependent: tuple[str, ...] = ()  # operators whose work follows the inputs' values
    why_no_torch_file: str | None = None  # why a module could not be saved
    slow_imports: tuple[str, ...] = ()  # that loading its PyTorch file needs, as in Engine
    is_text_transformer: bool = False  # so an engine may have a recipe of its own for it
    problem: TaskKind | None = None  # regression or multi-label, if its files say so
    prompts: dict[str, str] = field(default_factory=dict, hash=False)  # "" names the default
    similarity: str = "cosine"  # by which two of its embeddings are compared
    reduces_labels: bool = False  # in its training masks 0 is ignored, and 1 is its class 0
    box_rules: BoxRules | None = None  # if its file gives them
    unread_answers: str | None = None  # what its file says that it gives, if nothing here reads it

    @property
    def open_sizes(self) -> Sizes:
        """The usual value of each open size. It is empty unless items keep their own sizes."""
        return open_sizes_of(self.inputs)

    def fixed_at(self, sizes: Sizes) -> "Manifest":
        inputs = tuple(replace(spec.with_sizes(sizes), size_names=()) for spec in self.inputs)
        outputs = tuple(replace(output, size_names=()) for output in self.outputs)
        return replace(self, inputs=inputs, outputs=outputs)

    @property
    def why_time_may_vary(self) -> str | None:
        if self.value_dependent:
            return f"it has {', '.join(self.value_dependent)}"
        selects = any(output.kind == "selection" for output in self.outputs)
        return "it picks rows by their scores" if selects else None

    @property
    def own_precision(self) -> str:
        return self.computes_in or self.stored_precision

    @property
    def stored_as(self) -> str:
        """The words that complete "the file is already"."""
        return self.compression or self.stored_precision.upper()

    @property
    def random_outputs(self) -> list[str]:
        return [output.name for output in self.outputs if output.kind == "random"]

    @property
    def guessed_preprocessing(self) -> dict[str, str]:
        """The settings that neither the model nor the user gave, by the flag that sets each."""
        how, image, given = self.preprocess, self.image_input, self.preprocess_given
        if not how or not image:
            return {}
        guesses = {}
        if self.preprocess_assumed and "resize" not in given and not image.size_names:
            guesses["resize"] = f"the resizing ({how.resizing})"
        # Bytes are fed as they are, and --scale alone says that there is nothing more to apply.
        range_is_known = "scale" in given or image.dtype == "uint8"
        for flag, title, nothing in (("mean", "mean", (0,)), ("std", "deviation", (1,))):
            values = getattr(how, flag)
            stated = flag in given or (range_is_known and values == nothing)
            if self.preprocess_assumed and not stated:
                guesses[flag] = f"the {title} ({_listed(values)})"
        if others := [f"'{spec.name}'" for spec in self.inputs if spec is not image]:
            guesses["preprocess"] = f"the value of {', '.join(others)}"
        return guesses

    @property
    def untrained(self) -> bool:
        return self.weights == "untrained"

    def with_form(self, form: StoredForm) -> "Manifest":
        return replace(
            self,
            stored_precision=form.precision.value,
            computes_in=form.computes_in.value if form.computes_in else None,
            compression=form.compression,
            notes=(*self.notes, *filter(None, [form.note])),
        )

    def zeros(self, batch: int) -> dict[str, "np.ndarray"]:
        """Make inputs for an engine that compiles on its first call."""
        import numpy as np  # the command line imports this module, and must start quickly

        return {spec.name: np.zeros(spec.shape_at(batch), spec.dtype) for spec in self.inputs}

    @property
    def image_input(self) -> Input | None:
        return next((spec for spec in self.inputs if spec.image_layout), None)

    @property
    def picture_size(self) -> tuple[int, int]:
        image = self.image_input
        assert image
        height, width = image.shape[1:] if image.image_layout == "chw" else image.shape[:2]
        return width, height

    @property
    def class_output(self) -> Output | None:
        scores = [output for output in self.outputs if output.width]
        return scores[0] if scores else number_for_a_class(self.outputs)

    @property
    def may_detect(self) -> bool:
        """The model takes pictures, and some output is more than a vector."""
        tables = [output for output in self.outputs if not output.width and not output.form]
        scores = [output for output in self.outputs if output.kind == "classes"]
        return bool(self.image_input and tables and not scores and not self.unread_answers)

    @property
    def embedding_output(self) -> Output | None:
        if any(output.kind == "classes" for output in self.outputs):
            return None
        return next((output for output in self.outputs if output.form == "embedding"), None)
