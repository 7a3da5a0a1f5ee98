"""Which of a graph's inputs carry a state from call to call, and where each has its batch."""

import re
from dataclasses import dataclass

Size = int | str  # a number, or a symbol; "" if it is open and has no name
Declared = dict[str, list[Size]]  # by input name
_NOT_A_BATCH = r"(?i).*(seq|len|time|frames|height).*|h"
_STATE = r"(?i)cache|past|state|hidden|memory|^(in(put)?_|prev_)?[hc][x\d]*(_?in)?$"


@dataclass(frozen=True)
class Layout:
    axes: dict[str, int | None]  # None: the input has no batch axis
    batch: int | None  # None if it is open
    states: frozenset[str]


def layout_of(sizes: Declared) -> Layout:
    """A state often has more axes than the item, and its layers first, so it decides nothing."""
    states = _states(sizes)
    main = max((s for key, s in sizes.items() if key not in states), key=len)
    axes, batch = _axes(sizes, main, states)
    return Layout(dict.fromkeys(sizes) | axes, batch, states)


def _states(sizes: Declared) -> frozenset[str]:
    """Those that are named so, or whose first size is not the batch size of the item's input."""
    first, *_ = sizes
    named = {key for key in sizes if re.search(_STATE, key)}
    tables = {key: s for key, s in sizes.items() if len(s) > 1}
    if first in named and (len(named) == len(sizes) or not _has_layers_first(first, tables)):
        named.remove(first)  # as a game's `state`, or a head's `hidden_states`, is the item
    items = [key for key in tables if key not in named]
    item = next((key for key in items if not _has_layers_first(key, tables)), None)
    item = item or next(iter(items), None)
    lead = tables[item][0] if item else None
    layered = {
        key
        for key, s in tables.items()
        if isinstance(s[0], int) and s[0] != lead and not _holds_pictures(s, lead)
        if lead == 1 or (lead in s[1:] and (lead != "" or len(s) == 3))
    }
    return frozenset(named | layered)


def _has_layers_first(key: str, tables: Declared) -> bool:
    """Whether it has, on a later axis, the batch size with which another input starts."""
    first, *rest = tables.get(key, [""])
    leads = {s[0] for s in tables.values() if s[0] == 1 or isinstance(s[0], str)}
    return isinstance(first, int) and first != 1 and bool(leads.intersection(rest) - {""})


def _holds_pictures(shape: list[Size], batch: Size | None) -> bool:
    if len(shape) == 4:
        return 3 in (shape[1], shape[3])
    return _is_one_sample(shape) and shape[1] != batch


def _axes(
    sizes: Declared, main: list[Size], states: frozenset[str]
) -> tuple[dict[str, int], int | None]:
    def holding(size: Size, anywhere: frozenset[str]) -> dict[str, int]:
        return {
            k: s.index(size) for k, s in sizes.items() if size in s[: None if k in anywhere else 1]
        }

    named = {
        key: axis
        for key, shape in sizes.items()
        for axis in reversed(range(len(shape)))
        if "batch" in str(shape[axis]).lower()
    }
    if named:
        return {key: 0 for key, s in sizes.items() if s[:1] == [""]} | named, None
    if _is_one_sample(main):
        return {}, 1
    first = main[0]
    if isinstance(first, str) and re.fullmatch(_NOT_A_BATCH, first):
        second = main[1] if len(main) == 3 else 0  # steps x batch x features
        if isinstance(second, str) and main[2] not in (1, 3):
            return {key: 1 for key, s in sizes.items() if s[1:2] == [second]}, None
        return {}, 1
    # A recurrent layer's state is layers x batch x width.
    recurrent = {key: sizes[key] for key in states if len(sizes[key]) == 3}
    if isinstance(first, str):
        leading = {key: 0 for key, s in sizes.items() if s and isinstance(s[0], str)}
        second_open = {k: 1 for k, s in recurrent.items() if [*map(type, s)] == [int, str, int]}
        return leading | second_open | holding(first, states), None
    if len(main) == 3 and any(s[1] == main[1] and first not in s[:2] for s in recurrent.values()):
        steps_first = {k: 1 for k, s in sizes.items() if len(s) == 3 and s[1] == main[1]}
        return steps_first, main[1] if isinstance(main[1], int) else None
    return {key: axis for key, axis in holding(first, states).items() if len(sizes[key]) > 1}, first


def _is_one_sample(shape: list[Size]) -> bool:
    """A single value, a lone vector, or a picture with no axis besides its own three."""
    if len(shape) == 3:
        return shape[0] == 3 or (shape[2] == 3 and isinstance(shape[0], int) and shape[0] >= 16)
    return not shape or (len(shape) == 1 and shape[0] != "")
