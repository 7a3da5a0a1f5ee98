"""What a runtime says of itself, and of the work that it did."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Runtime:
    """What a probe found. `version` and `hardware` are part of an artifact's key."""

    version: str
    hardware: str = ""  # set where an artifact suits one kind of device only
    details: dict[str, Any] = field(default_factory=dict)
    int8_recipe: str = ""  # of an engine that quantises by itself; part of the key too
    tuned_for: str = ""  # the state of the hardware that an artifact suits; part of the key too
    # The opsets to lower its graph to, tried in turn. 0 leaves the graph as it is.
    opsets: tuple[int, ...] = (0,)


@dataclass(frozen=True)
class Work:
    """One executed layer, or a group of them."""

    where: str  # the provider or device
    precision: str  # named as in --precision, or `unknown`
    macs: float  # multiply-adds; only their proportions matter
    kind: str = ""  # the operator, to say what stayed behind


@dataclass(frozen=True)
class Evidence:
    asked_for: str  # the `Work.where` that this cell is meant to run on
    work: tuple[Work, ...]
    source: str = "reported"  # by the runtime; `inferred` from the executed graph; or `unknown`
    cause: str | None = None  # why the runtime did other than asked, if the engine knows
    node_share: float | None = None  # of the graph's nodes, taken by the provider asked for
    library: str | None = None  # the kernel library that did the work: oneDNN, ACL, ...
