"""A few notes that sum up the builder's warnings, which come by the hundred."""

import re

from infer_bench.core.errors import one_line
from infer_bench.core.grouping import grouped

_MOST_NOTES = 4
# 8.2 spells it "insuficient".
_SHORT_OF_MEMORY = re.compile(r"insuff?icient memory|memory is insufficient|sufficient workspace")
# Given for nearly every graph, with nothing for the user to do.
_ROUTINE = re.compile(
    r"generated with INT64 weights|Make sure .* has Int64 binding|Calibrator won't be used"
    r"|lazy loading is not enabled|outside the range of INT32 was clamped"
    r"|Converting conv \w+ scales to fp32|Empty initializer"
)


def summarise(warnings: list[str]) -> list[str]:
    news = (w for w in warnings if not _ROUTINE.search(w) and not _SHORT_OF_MEMORY.search(w))
    notes = [
        f"TensorRT warns: {one_line(first, 300)}" + (f" ({len(rest)} more like it)" if rest else "")
        for first, *rest in grouped(news, lambda text: re.sub(r"0x\w+|\d+", "", text))
    ]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"TensorRT gave {len(notes) - _MOST_NOTES} more kinds of warning"]
    if any(map(_SHORT_OF_MEMORY.search, warnings)):
        notes.insert(
            0,
            "TensorRT skipped kernels for lack of memory, so the plan may be slower than it could "
            "be. Free some memory or change workspace-mib, and delete the plan to have it rebuilt",
        )
    return notes
