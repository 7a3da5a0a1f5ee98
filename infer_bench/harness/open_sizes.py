"""Whether a model's items keep their own sizes, which a cell's id says before any export."""

from infer_bench.config.source import ALL_OPEN, Shapes, Source, Survey
from infer_bench.core.manifest import OPEN
from infer_bench.data.arrays import LABEL_KEYS, shape_for
from infer_bench.data.folders import kind_of
from infer_bench.harness.context import Context
from infer_bench.models import hf_files, worker_calls


def settle(
    context: Context, source: Source, asked: Shapes, survey: Survey | None, hints: list[Shapes]
) -> tuple[Shapes, Shapes]:
    """The shapes that name the cells, and those to export at. `hints` are those of some arrays."""
    if asked not in ({}, ALL_OPEN):
        return asked, asked
    if survey:
        shapes = ALL_OPEN if survey.keeps_sizes else asked
    elif source.kind == "hf":
        shapes = ALL_OPEN if _takes_texts(context, source) else asked
    elif len(hints) > 1 or (hints and asked):
        ranks = context.helper.call(worker_calls.sample_ranks, source)
        shapes = _by_axis(ranks, hints) or asked
    else:
        shapes = asked
    return ALL_OPEN if shapes else {}, shapes


def _takes_texts(context: Context, source: Source) -> bool:
    data = context.request.data.data
    found = context.helper.call(hf_files.takes_texts, source, not context.cache.look_only)
    return bool(data and kind_of(data) == "texts") if found is None else found


def _by_axis(ranks: dict[str, int], hints: list[Shapes]) -> Shapes:
    """Each input's shape with OPEN where the arrays differ, or nothing if they differ nowhere."""
    ranks = ranks or {k: len(v) for k, v in hints[0].items() if k.lower() not in LABEL_KEYS}
    shapes = {}
    for name, rank in ranks.items():
        found = filter(None, (shape_for(name, [*ranks], each) for each in hints))
        samples = [((1,) * rank + shape)[len(shape) :] for shape in found]
        sizes = tuple(OPEN if len({*axis}) > 1 else axis[0] for axis in zip(*samples, strict=True))
        if OPEN in sizes:
            shapes[name if len(ranks) > 1 else ""] = sizes
    return shapes
