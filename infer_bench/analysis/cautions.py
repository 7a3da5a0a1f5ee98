"""What a reader must know before believing a run's rows."""

from dataclasses import dataclass

from infer_bench.analysis import trust
from infer_bench.core.row import Row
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
    found += map(Caution, trust.warnings(run, rows))
    found += (Caution(row.reference_doubt, row.model) for row in rows if row.reference_doubt)
    return list(dict.fromkeys(found))


def _stored(note: str, models: set[str]) -> Caution:
    """A run stores a note as one text, which begins with the name of the model it is about."""
    name, _, text = note.partition(": ")
    return Caution(text, name) if name in models else Caution(note)
