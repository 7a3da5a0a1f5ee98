"""Frozen values that name what is measured, and what became of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from infer_bench.core.precision import Precision, Quantizer
from infer_bench.core.serialization import TextEnum, digest


@dataclass(frozen=True)
class EngineSpec:
    """An engine as the user named it, such as `torch:mkldnn=off:label=plain`."""

    name: str
    options: dict[str, str] = field(default_factory=dict)
    label: str | None = None
    python: str | None = None

    def __str__(self) -> str:
        if self.label:
            return self.label
        options = {**self.options, **({"python": self.python} if self.python else {})}
        return ":".join([self.name, *(f"{key}={options[key]}" for key in sorted(options))])


@dataclass(frozen=True)
class Cell:
    model: str
    engine: str
    device: str
    precision: Precision
    batch: int
    threads: int
    weights: str | None = None
    shape: str | None = None
    concurrency: int | None = None  # requests at once, if more than one
    scenario: str | None = None  # `server`
    rate: float | None = None  # calls a second, if paced
    quantizer: Quantizer | None = None  # of INT8, if it is a vendor's
    model_variant: str | None = None  # the label of another file of the model

    @property
    def id(self) -> str:
        return _id(self)

    @property
    def model_key(self) -> str:
        """A key that is equal for cells of the same exported model."""
        return digest([self.model, self.weights, self.shape])

    @property
    def group(self) -> str:
        """The key of its rivals, which differ in engine, device, precision, quantiser or file."""
        traffic = [self.concurrency, self.scenario, self.rate]
        axes = [self.model_key, self.batch, self.threads]
        return digest([*axes, *traffic] if any(traffic) else axes)

    @property
    def runtime(self) -> str:
        return f"{self.engine} {self.device}"

    @property
    def precision_name(self) -> str:
        """A name such as `int8`, `int8 by nncf` (a vendor) or `int8 of pruned` (a variant)."""
        if self.model_variant:
            return f"{self.precision} of {self.model_variant}"
        return f"{self.precision} by {self.quantizer}" if self.quantizer else str(self.precision)

    def __str__(self) -> str:
        text = f"{self.model} {self.engine} {self.device} {self.precision_name} batch {self.batch}"
        return f"{text}, {self.concurrency} at once" if self.concurrency else text


@cache
def _id(cell: Cell) -> str:
    # Null axes are left out, so that adding an axis leaves earlier ids alone.
    return digest({axis: value for axis, value in vars(cell).items() if value is not None})


def rival_groups(cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    """Rivals by group, in the order given."""
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(cell.group, []).append(cell)
    return groups


def lanes(device: str, threads: int, concurrency: int | None) -> int:
    """The number of requests in work at once. On a CPU each needs a thread, and others wait."""
    return min(concurrency or 1, threads) if device == "cpu" else concurrency or 1


def device_kind(device: str) -> str:
    return device.partition(":")[0]


def device_index(device: str) -> int:
    return int(device.partition(":")[2] or 0)


class Status(TextEnum):
    OK = "ok"
    FALLBACK = "fallback"  # it ran elsewhere, or at another precision, than was asked
    WRONG = "wrong"  # it failed the output check
    UNSUPPORTED = "unsupported"
    FAILED = "failed"
    PENDING = "pending"  # the run stopped first

    @property
    def is_correct(self) -> bool:
        return self in (Status.OK, Status.FALLBACK)

    @property
    def is_timed(self) -> bool:
        return self.is_correct or self is Status.WRONG
