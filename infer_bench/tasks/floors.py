"""The floors under which outputs are wrong, and the default budget for what a cell may lose."""

from dataclasses import dataclass

from infer_bench.core.drift import Answers, Drift, OutputDrift
from infer_bench.core.manifest import Manifest
from infer_bench.core.precision import Precision
from infer_bench.core.records import Metric
from infer_bench.core.task import ERROR_METRICS, Task, TaskKind

SCORE_ALLOWANCE_DB = 4  # a sigmoid magnifies errors, so sound scores are noisier than logits
# Rows are paired within a tolerance, so two that differ a little may rightly be paired.
SELECTION_FLOOR_DB = 30
_ROUNDING = 1e-6  # an output that is all but zero has a poor SNR from this alone
AGREEMENT_FLOOR, ENOUGH_ITEMS = 0.5, 20
NEAR_CHANCE = 0.05  # a reference that beats chance by less has too little to lose
# The budget if the user sets no limit on accuracy: MLPerf's 1%, allowing for noise.
SHOWN_LOSS, POSSIBLE_LOSS = 0.01, 0.05  # shares of the reference's absolute score
MIN_AGREEMENT = 0.95  # without labels


@dataclass(frozen=True)
class TaskScore:
    title: str
    value: float
    reference: float
    chance: float
    outputs: tuple[str, ...] = ()  # those that it is read from

    @property
    def kept(self) -> float:
        """The share of the reference's lead over chance that the cell has too."""
        return (self.value - self.chance) / (self.reference - self.chance)

    def __str__(self) -> str:
        value, reference = map(self.figure, (self.value, self.reference))
        return f"its {self.title} is {value}, against the reference's {reference}"

    @property
    def is_error(self) -> bool:
        return self.reference < self.chance

    def figure(self, value: float) -> str:
        return f"{value:.3g}" if self.is_error else f"{value:.3f}"

    def bound(self, kept: float) -> str:
        """The worst score that keeps this share of the lead, in words."""
        worst = self.figure(self.chance + kept * (self.reference - self.chance))
        return f"{'ceiling' if self.is_error else 'floor'} is {worst}"


def score_of(task: Task | None, metric: Metric | None, answers: Answers | None) -> TaskScore | None:
    """The score against labels, if it can tell a sound cell from a broken one."""
    if not task or task.kind == TaskKind.EMBEDDING:
        return None
    if task.metric and metric:
        items, value, reference = metric.items or 0, metric.value, metric.reference
    elif task.kind == TaskKind.CLASSIFICATION and answers and (items := answers.labelled):
        value = (answers.both_right + answers.only_cell_right) / items
        reference = (answers.both_right + answers.only_reference_right) / items
    else:
        return None
    if items >= ENOUGH_ITEMS and lead_over_chance(task, reference) >= NEAR_CHANCE:
        return TaskScore(task.metric_title, value, reference, task.chance, task.outputs)
    return None


def lead_over_chance(task: Task, score: float) -> float:
    """An error has its own unit, and chance's nDCG may be near 1, so theirs are shares."""
    if task.kind == TaskKind.RANKING:
        return (score - task.chance) / (1 - task.chance) if task.chance < 1 else 0
    if task.metric in ERROR_METRICS:
        return 1 - score / task.chance if task.chance else 0
    return score - task.chance


def coarsest(*precisions: str) -> Precision:
    """The precision whose floors apply, as when a file that is already FP16 runs as FP32."""
    return min(map(Precision, precisions), key=lambda precision: precision.traits.snr_floor_db)


def past_any_floor(
    drift: Drift, score: TaskScore | None, model: Manifest, precision: Precision
) -> str | None:
    """A score against labels replaces the floors of the outputs that it is read from."""
    floor = precision.traits.metric_floor
    if floor and score and score.kept < floor:
        return f"{score}; {precision.upper()}'s {score.bound(floor)}"
    scored = score.outputs if floor and score else ()
    found = (past_floor(o, model, precision) for o in drift.outputs if o.name not in scored)
    return next(filter(None, found), None)


def past_floor(output: OutputDrift, model: Manifest, precision: Precision) -> str | None:
    selection = any(o.name == output.name and o.kind == "selection" for o in model.outputs)
    floor, name = precision.traits.snr_floor_db, f"output '{output.name}'"
    if output.matched is not None and output.matched < precision.traits.match_floor:
        what = "rows, weighted by score," if selection else "values"
        return f"only {output.matched:.0%} of the {what} of {name} match the reference's"
    own = min(floor - SCORE_ALLOWANCE_DB, SELECTION_FLOOR_DB) if selection else floor
    if output.snr_db is not None and output.snr_db < own and (output.max_abs_err or 0) > _ROUNDING:
        found, varying_db = f"{output.snr_db:.1f} dB", output.varying_snr_db
        if (
            varying_db is not None
            and output.snr_db - varying_db > 1
            and precision != Precision.FP32
        ):
            found += " with its offset"  # the table has the SNR without
        return f"{name} has an SNR of {found}; {precision.upper()}'s floor is {own}"
    if output.score_snr_db is not None and output.score_snr_db < floor - SCORE_ALLOWANCE_DB:
        loss = f"their SNR is {output.score_snr_db:.1f} dB"
    elif output.score_levels:
        loss = f"they take only {output.score_levels} values"
    else:
        return None
    return (
        f"the scores (0 to 1) in {name} are lost beside its larger values: {loss}. "
        "Export boxes and scores from separate layers"
    )
