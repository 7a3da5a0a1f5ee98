"""The gap between two machines as text: its factors, the largest, and what to try."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from infer_bench.analysis.pairing import cannot_be_told
from infer_bench.analysis.result import Result
from infer_bench.commands.compare import differences, gap
from infer_bench.commands.compare.gap import CannotSplit, Factor, Gap, Side
from infer_bench.commands.compare.report import as_fields
from infer_bench.commands.ops import gap_run
from infer_bench.core.figures import Estimate
from infer_bench.reporting import trust
from infer_bench.reporting.document import Bullets, Line, Section, Statement, Table, listing, prose
from infer_bench.reporting.phrases import figure, model_title
from infer_bench.reporting.text import counted

_MEASURED_BY = {
    gap.CORE: "a scalar probe on one core",
    gap.WIDTH: "a convolution on one core, less core speed",
    gap.THREADS: "the model on all its threads against one",
    gap.LIBRARY: "the model with oneDNN on against off",
    gap.BUILD: "what the others leave",
}
_CAPS = ("ISA", "INSTRUCTIONS", "CAPABILITY", "CORETYPE", "CBWR")
_NOTABLE = 1.1


@dataclass(frozen=True)
class Findings:
    gaps: list[Gap]
    notes: list[str]  # why a gap was not split


def find(base: Result, new: Result) -> Findings:
    """Two plain runs of one machine have no gap to speak of, and get no note."""
    collected = [gap_run.is_collected(each.run) for each in (base, new)]
    if not all(collected):
        if not any(collected) and base.run.header.machine.is_like(new.run.header.machine):
            return Findings([], [])
        return Findings([], [f"To split the gap into factors, {_how_to(base)}"])
    before, after = gap.explained(base.run), gap.explained(new.run)
    found = Findings([], [])
    for key in (key for key in before if key in after):
        try:
            found.gaps.append(gap.split(Side(base, before[key]), Side(new, after[key])))
        except CannotSplit as error:
            found.notes.append(f"The gap of {before[key].model} is not split: {error}.")
    if not before.keys() & after.keys():
        found.notes.append(f"The runs share no model and batch. To split the gap, {_how_to(base)}")
    return found


def sections(found: Findings) -> list[Section]:
    return [*(section for each in found.gaps for section in _gap(each)), *map(prose, found.notes)]


def as_plain(found: Findings) -> list[dict[str, Any]]:
    return [
        {
            "model": each.new.asked.model,
            "batch": each.new.asked.batch,
            "base_cell_id": each.base.asked.id,
            "new_cell_id": each.new.asked.id,
            **as_fields("ratio", each.ratio),
            "factors": [
                {"name": f.name, "measured": f.measured, **as_fields("ratio", f.ratio)}
                for f in each.factors
            ],
            "largest": each.ranked[0].name,
            "advice": _advice(each),
        }
        for each in found.gaps
    ]


def _how_to(result: Result) -> str:
    asked = result.run.header.request.get("model")
    model = shlex.quote(str(asked[0])) if asked and asked != ["all"] else gap_run.MODEL
    command = f"infer-bench ops --suite {gap_run.SUITE} --model {model}"
    return f"run this on each machine, and compare those runs: {command}"


def _gap(found: Gap) -> Iterator[Section]:
    base, new = found.base, found.new
    after = new.rows[new.asked.id]
    answer = (
        f"{model_title(after)}, batch {after.batch}, takes {found.ratio.value:.2f}× as long in "
        f"{new.run.folder} as in {base.run.folder}. {_largest(found)}"
    )
    lines = [_line(factor, _MEASURED_BY[factor.name]) for factor in found.factors]
    times = f"{figure(new.time_ms)} ms against {figure(base.time_ms)} ms"
    lines.append(_line(Factor("their product", found.ratio), times))
    table = Table(lines, ("factor", "95%", "how", "from"), headers={"how": ""})
    yield Section(answer, [Statement(""), table, Bullets([*_footnotes(found)], "*")])
    if _is_shown(found):
        yield prose(f"To try: {_advice(found)}")
    differing = {
        *differences.of_runs(base.run, new.run),
        *differences.of_cells(base.run, base.asked, new.run, new.asked),
    }
    yield listing("What differs", sorted(map(str, differing)))


def _line(factor: Factor, origin: str) -> Line:
    entries = {
        "factor": factor.name,
        "ratio": f"{factor.ratio.value:.2f}",
        "95%": _interval(factor.ratio),
        "how": "measured" if factor.measured else "remainder",
        "from": origin,
    }
    return Line(entries)


def _interval(ratio: Estimate) -> str:
    if ratio.low is None or ratio.high is None:
        return ""
    return f"{ratio.low:.2f}-{ratio.high:.2f}" if ratio.high < 1000 else "any"


def _is_shown(found: Gap) -> bool:
    """A paired factor can be sure while drift leaves the whole in doubt."""
    return not cannot_be_told(found.ratio) or _is_notable(found.ranked[0])


def _is_notable(factor: Factor) -> bool:
    sure = factor.measured and not cannot_be_told(factor.ratio)
    return sure and not 1 / _NOTABLE < factor.ratio.value < _NOTABLE


def _largest(found: Gap) -> str:
    if not _is_shown(found):
        return "No gap is shown: the interval includes 1."
    first, second, *_ = found.ranked
    text = f"The largest factor is {first.name}, {first.ratio.value:.2f}×"
    if found.ratio.low is None:
        return f"{text}; one block is too few to be sure."
    rival = f", though {second.name} may be as large" if _intervals_overlap(first, second) else ""
    return f"{text}{rival}."


def _intervals_overlap(*factors: Factor) -> bool:
    lows = [f.ratio.low or f.ratio.value for f in factors]
    return max(lows) <= min(f.ratio.high or f.ratio.value for f in factors)


def _footnotes(found: Gap) -> Iterator[str]:
    if all(factor.name != gap.LIBRARY for factor in found.factors):
        yield "this engine has no library to switch off, so a library's part is in the others"
    if cannot_be_told(found.ratio) and _is_shown(found):
        yield "the interval on the whole ratio includes 1. A larger --budget narrows it"
    for factor in filter(_is_notable, found.factors):
        if factor.ratio.low and (factor.ratio.value > 1) != (found.ratio.value > 1):
            yield f"{factor.name} works the other way, and hides a part of the gap"
    yield "a machine's own drift between the runs shows in core speed and vector width"
    for side in (found.base, found.new):
        doubts = trust.about_the_machine(side.run, side.asked.threads)
        yield from (f"{side.run.folder}: {text}" for text in doubts)


def _advice(found: Gap) -> str:
    slow, fast = (found.new, found.base) if found.ratio.value >= 1 else (found.base, found.new)
    by_factor = {
        gap.CORE: "each core is slower, or was shared. Check the governor, the power mode, the "
        "temperature and other load; after that, only less work helps, such as INT8 or a smaller "
        "input.",
        gap.WIDTH: _width(slow, fast),
        gap.THREADS: _threads(slow, fast),
        gap.LIBRARY: _library(slow),
        gap.BUILD: "the model is slower than the probes foretell, by the runtime's build, the "
        "caches or the memory. Try another version or --engine; `infer-bench explain` finds the "
        "slow layers.",
    }
    return f"in {slow.run.folder}, {by_factor[found.ranked[0].name]}"


def _width(slow: Side, fast: Side) -> str:
    own, theirs = (side.details.get(gap_run.ENVIRONMENT, {}) for side in (slow, fast))
    caps = [f"{k}={v}" for k, v in own.items() if k.endswith(_CAPS) and theirs.get(k) != v]
    if caps:
        return f"unset {' and '.join(caps)}, which limits the instructions that kernels may use."
    return (
        "a core does less arithmetic in a step: its vector units are narrower, or the kernels do "
        "not use them. Sweep --engine ort,openvino and --int8, or get a build made for this CPU."
    )


def _threads(slow: Side, fast: Side) -> str:
    own, theirs = slow.asked.threads, fast.asked.threads
    if own >= theirs:
        return (
            f"{own} threads gain less. Look for other load, slow or shared cores and a lack of "
            "memory bandwidth; sweep --threads to find the count that pays."
        )
    has = f"the model has {counted(own, 'thread')} against {theirs}."
    if slow.run.header.machine.usable_cores > own:
        return f"{has} More cores are free: raise --threads."
    return f"{has} Allow it more cores: check --cpus, taskset, the container's quota or power mode."


def _library(slow: Side) -> str:
    if not slow.has_library:
        return "the runtime is built without oneDNN. Install a build with it, or use --engine ort."
    if slow.switch == "off":
        return f"oneDNN is off. Turn it on: drop :{gap_run.SWITCH}=off."
    return f"oneDNN gains less on this model. Sweep --engine torch,torch:{gap_run.SWITCH}=off,ort."
