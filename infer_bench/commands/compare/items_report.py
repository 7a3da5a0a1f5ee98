"""The items whose answers changed, and what the two sides' data has in common."""

from collections import Counter
from collections.abc import Iterator, Sequence

from infer_bench.commands.compare.shared_items import BETTER, OTHER, WORSE, ChangedItem, ItemCounts
from infer_bench.commands.compare.workflow import Change, Comparison
from infer_bench.core.errors import one_line
from infer_bench.core.grouping import grouped
from infer_bench.core.row import known
from infer_bench.reporting.document import Fit, Line, Section, Statement, Table, prose
from infer_bench.reporting.phrases import title
from infer_bench.reporting.text import counted, end_of

_MOST_ITEMS, _MOST_LISTS = 10, 3
_NAME_WIDTH, _ANSWER_WIDTH = 32, 18


def sections(comparison: Comparison) -> Iterator[Section]:
    """Cells that changed the same answers share a list. The largest losses come first."""
    changed = [change for change in comparison.changes if _items(change)]
    lists = grouped(changed, lambda change: (change.row.cell.model_key, _items(change)))
    lists.sort(key=lambda alike: _gain(_items(alike[0])))
    for first, *more in lists[:_MOST_LISTS]:
        items, others = _items(first), f" and {len(more)} more" if more else ""
        parts: list[Statement | Table] = [Statement(_tally(first)), _table(items[:_MOST_ITEMS])]
        if len(items) > _MOST_ITEMS:
            parts.append(Statement(f"and {len(items) - _MOST_ITEMS} more; --json lists them all"))
        yield Section(f"Items that changed: {first.name} ({title(first.row)}){others}", parts)
    if rest := sum(map(len, lists[_MOST_LISTS:])):
        yield prose(f"Items changed in {counted(rest, 'more cell')}; --json lists them.")


def notes(comparison: Comparison) -> Iterator[str]:
    paired = [c.accuracy for c in comparison.changes if c.accuracy and c.accuracy.items]
    found = [text for each in paired for text in _about(known(each.items))]
    if paired and all(each.changed == () for each in paired):
        found.append("No item's answer changed.")
    if any(each.agreement and each.changed and not each.same_reference for each in paired):
        found.append(
            "The model files differ, and each side's agreement is with its own file. To check one "
            "against the other, sweep them together: --model BASE --variant LABEL=NEW."
        )
    yield from dict.fromkeys(found)


def _items(change: Change) -> tuple[ChangedItem, ...]:
    return (change.accuracy.changed or ()) if change.accuracy else ()


def _gain(items: Sequence[ChangedItem]) -> int:
    effects = Counter(item.effect for item in items)
    return effects[BETTER] - effects[WORSE]


def _tally(change: Change) -> str:
    items, shared = _items(change), known(known(change.accuracy).items).shared
    text = f"{len(items)} of {counted(shared, 'item')}"
    effects = Counter(item.effect for item in items)
    if effects[OTHER] == len(items):
        return f"{text}."
    neither = f", {effects[OTHER]} neither" if effects[OTHER] else ""
    return f"{text}: {effects[WORSE]} worse, {effects[BETTER]} better{neither}."


def _table(items: Sequence[ChangedItem]) -> Table:
    def line(item: ChangedItem) -> Line:
        answers = {"label": item.label or "", "base": item.base, "new": item.new}
        entries = {"item": end_of(item.name, _NAME_WIDTH)}
        entries |= {column: one_line(text, _ANSWER_WIDTH) for column, text in answers.items()}
        return Line(entries | {"change": "" if item.effect == OTHER else item.effect})

    words = ("item", "label", "base", "new", "change")
    return Table([*map(line, items)], words, fit=Fit())


def _about(counts: ItemCounts) -> Iterator[str]:
    if counts.base == counts.new == counts.shared:
        yield f"Accuracy is paired item by item, on {counted(counts.shared, 'item')}."
    else:
        yield (
            f"The evaluated items differ: the base has {counts.base}, and the new side "
            f"{counts.new}. Accuracy is paired on the {counts.shared} that are in both, so a "
            "change may differ from that of the two runs' own scores."
        )
    if counts.relabelled:
        yield (
            f"The labels differ on {counted(counts.relabelled, 'item')}. Scores against labels "
            "leave those out."
        )
    if counts.repeated:
        yield (
            f"The data has {counted(counts.repeated, 'duplicate')}. Each counts in the scores, "
            "but does not narrow the intervals."
        )
