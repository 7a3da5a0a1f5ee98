"""What a reader must know before believing a run's rows."""

from collections.abc import Iterator
from dataclasses import dataclass

from infer_bench.analysis import trust
from infer_bench.core.grouping import grouped
from infer_bench.core.row import Row, known
from infer_bench.store.run import Run


@dataclass(frozen=True)
class Caution:
    text: str
    model: str | None = None  # if it is about one

    def __str__(self) -> str:
        return f"{self.model}: {self.text}" if self.model else self.text


def cautions(run: Run, rows: list[Row]) -> list[Caution]:
    models = {row.model for row in rows}
    found = [_stored(note, models) for note in run.notes]
    found += _about_the_items(run, rows)
    found += map(Caution, trust.warnings(run, rows))
    found += (Caution(row.reference_doubt, row.model) for row in rows if row.reference_doubt)
    return list(dict.fromkeys(found))


def _about_the_items(run: Run, rows: list[Row]) -> Iterator[Caution]:
    for own in grouped((row for row in rows if row.samples), lambda row: row.cell.model_key):
        data, model = run.models[own[0].cell.model_key].evaluation, own[0].model
        if varying := [row for row in own if row.slowest_item_ms]:
            yield Caution(
                _how_items_differ(max(varying, key=lambda r: r.chosen), data.count), model
            )
        if not (why := next(filter(None, (row.why_time_may_vary for row in own)), None)):
            continue
        text = f"its time may depend on the item, since {why}"
        if data.origin != "user":
            yield Caution(f"{text}, and it was timed on {data.origin}. Give --data", model)
        elif any(row.first_batch_only for row in own):
            yield Caution(f"{text}, and only the first batch was timed. Sweep again", model)


def _how_items_differ(row: Row, items: int) -> str:
    fastest, slowest = (
        f"{float(f'{known(ms):.2g}'):g}" for ms in (row.fastest_item_ms, row.slowest_item_ms)
    )
    call = "an item" if row.batch == 1 else f"a batch of {row.batch}"
    timed = f"all {items}" if row.timed_items == items else f"{row.timed_items} of the {items}"
    return (
        f"its time depends on the item: {call} takes from {fastest} to {slowest} ms on "
        f"{row.rival_name}. The figures are over {timed} items, and hold for data like these"
    )


def of_model(model: str, found: list[Caution], run: Run, rows: list[Row]) -> list[Caution]:
    """Of those `found` for all `rows`, the ones about that model or about the whole run."""
    own, models = [row for row in rows if row.model == model], {row.model for row in rows}
    if not own:
        return []

    def applies(caution: Caution) -> bool:  # one about a cell begins with the cell's model
        named = (name for name in models if caution.text.startswith(f"{name} "))
        return (caution.model or max(named, key=len, default=model)) == model

    # These may count the cells of several models, so they are worked out again.
    of_all = trust.warnings(run, rows)
    kept = [each for each in found if each.text not in of_all and applies(each)]
    return [*kept, *map(Caution, trust.warnings(run, own))]


def _stored(note: str, models: set[str]) -> Caution:
    """A run stores a note as one text, which begins with the name of the model it is about."""
    name, _, text = note.partition(": ")
    return Caution(text, name) if name in models else Caution(note)
