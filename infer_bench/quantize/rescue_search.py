"""The worker task that searches for INT8 choices: first those that cost no speed, then floats."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from infer_bench.data.inputs import Inputs
from infer_bench.models import graphs, metadata, recipes
from infer_bench.models.recipes import Int8Choices
from infer_bench.quantize import sensitivity
from infer_bench.quantize.builtin import BuiltinQuantizer, Kept
from infer_bench.quantize.rescue_aim import Aim, Findings, RescueJob, Trial
from infer_bench.quantize.rescue_items import Subset
from infer_bench.quantize.rescue_trials import TrialRunner
from infer_bench.quantize.stepping import Stepper

_BETTER_DB = 1  # less than this, on so few items, may be chance
_NEARLY_AS_GOOD_DB = 2
_MOST_IN_FLOAT = 0.5  # a share of the multiply-adds. Past it a sweep calls the cell a fallback
_WORST, _MOST_FOR_WORST = 3, 0.9  # the few worst roundings may take more
_MOST_TO_PRUNE = 6


def search(job: RescueJob) -> Findings | None:
    deadline, original = time.monotonic() + job.budget_s, graphs.read(job.graph)
    model, threads = job.model, job.threads
    items, int8 = Inputs(job.calibration, model.inputs), recipes.INT8[job.recipe]
    unseen = Subset(job.calibration, model.inputs, job.steering.items)
    runner = TrialRunner(job, unseen)
    missed = runner.of_file(job.plain, metadata.read(original).int8 or Int8Choices())
    quantizer = BuiltinQuantizer(original, int8, model, items, job.scratch, threads)
    if not quantizer.int8_nodes:
        return None
    trials = _Trials(quantizer, runner, job.aim, missed, deadline)
    try:
        base = trials.without_floats()
        if not trials.passes(base):
            trials.check_deadline()
            stepper = Stepper(quantizer.float_model(base.choices.equalise))
            # Under min-max ranges, since clipping can hide the layer that is to blame.
            choices = Int8Choices(equalise=base.choices.equalise)
            quantised = quantizer.quantised(choices).graph
            sites = sensitivity.int8_sites(quantised, quantizer.layers, stepper)
            halfway = (time.monotonic() + deadline) / 2
            figures, _ = sensitivity.measure(sites, stepper, model, unseen, threads, halfway)
            ranked = [sites[n] for n in sorted(range(len(sites)), key=figures.__getitem__)]
            trials.with_floats(base, [quantizer.nodes_rounding(s) for s in ranked])
    except _OutOfTime:
        return trials.findings(out_of_time=True)
    return trials.findings(out_of_time=False)


class _OutOfTime(Exception):
    pass


@dataclass
class _Trials:
    quantizer: BuiltinQuantizer
    runner: TrialRunner
    aim: Aim
    missed: Trial
    deadline: float
    done: dict[Int8Choices, Trial] = field(default_factory=dict)

    def check_deadline(self) -> None:
        if time.monotonic() > self.deadline:
            raise _OutOfTime

    def passes(self, trial: Trial, safely: bool = True) -> bool:
        return self._helps(trial) and self.aim.met(trial, safely)

    def without_floats(self) -> Trial:
        """The first trial that passes, or else the best one to go on from."""
        quantizer, best = self.quantizer, self._try(Int8Choices())
        if quantizer.float_model(True) is not quantizer.float_model(False):
            trial = self._try(Int8Choices(equalise=True))
            # While something else spoils the outputs, what equalising gains cannot show.
            if trial.gain_db(best) > (_BETTER_DB if best.sound else -_BETTER_DB):
                best = trial
        changes: list[Callable[[Int8Choices], Int8Choices]] = [
            lambda choices: replace(choices, method=recipes.MSE),
            lambda choices: replace(choices, method=recipes.PERCENTILE),
            lambda choices: replace(choices, per_channel=False),
        ]
        for change in changes:
            if self.passes(best):
                break
            trial = self._try(change(best.choices))
            if self.passes(trial) or (trial.sound and trial.gain_db(best) > _BETTER_DB):
                best = trial
        return best

    def with_floats(self, base: Trial, groups: Sequence[Kept]) -> None:
        """Each group of nodes, in float, takes away one rounding. The most harmful is first."""
        taken: list[Kept] = []
        always_float = self.quantizer.always_float
        for rank, group in enumerate(groups):
            most = _MOST_FOR_WORST if rank < _WORST else _MOST_IN_FLOAT
            kept = always_float.union(*taken)
            if group - kept and self.quantizer.share(group | kept) < most:
                taken.append(group)

        def under(choices: Int8Choices, some: Sequence[Kept]) -> Trial:
            return self._try(replace(choices, in_float=tuple(sorted(frozenset().union(*some)))))

        # The ranges that were best with the worst rounding need not be so without it.
        rivals = (Int8Choices(equalise=base.choices.equalise), base.choices)
        best = max(rivals, key=lambda each: under(each, taken[:1]).closeness_db)
        trial_with = partial(under, best)

        def enough(test: Callable[[Trial], bool]) -> int | None:
            return _fewest(len(taken), lambda count: test(trial_with(taken[:count])))

        tests: list[Callable[[Trial], bool]] = [
            self.passes,
            lambda trial: self.passes(trial, safely=False),
            lambda trial: trial.gain_db(trial_with(taken)) >= -_NEARLY_AS_GOOD_DB,
        ]
        for test in tests:
            if count := enough(test):
                needed = taken[:count]
                # The last one tipped the balance, and may do so without some of those before it.
                for group in reversed(needed[:-1][-_MOST_TO_PRUNE:]):
                    rest = [each for each in needed if each != group]
                    needed = rest if test(trial_with(rest)) else needed
                return

    def findings(self, out_of_time: bool) -> Findings | None:
        """Choose the least float that meets the aim, or else that comes close to the best."""
        tried = tuple(self.done.values())
        helping = [trial for trial in tried if self._helps(trial)]
        near_db = max((trial.closeness_db for trial in helping), default=0) - _NEARLY_AS_GOOD_DB
        tiers = {
            "safely": [trial for trial in helping if self.passes(trial)],
            "barely": [trial for trial in helping if self.passes(trial, safely=False)],
            "no": [trial for trial in helping if trial.closeness_db >= near_db],
        }
        for met, trials in tiers.items():
            if trials:
                chosen = min(trials, key=lambda trial: (trial.float_share, -trial.closeness_db))
                return Findings(self.missed, chosen, tried, met, self.runner.count, out_of_time)
        return None

    def _helps(self, trial: Trial) -> bool:
        """The plain graph is known to miss, even if it looks good enough on these few items."""
        gain_db = trial.gain_db(self.missed)
        return trial.sound and (gain_db > _BETTER_DB or not self.missed.sound)

    def _try(self, choices: Int8Choices) -> Trial:
        if choices == self.missed.choices and not choices.in_float:
            return self.missed
        if choices not in self.done:
            self.check_deadline()
            quantizer, kept = self.quantizer, self.quantizer.always_float.union(choices.in_float)
            trial = self.runner.of_model(quantizer.quantised(choices), choices)
            left = [node for node in quantizer.int8_nodes if quantizer.layers.key(node) in kept]
            own = (node.output[0] for node in left if quantizer.layers.owns(node))
            names = tuple(dict.fromkeys(map(quantizer.layers.name, own)))
            self.done[choices] = replace(trial, in_float=names, float_share=quantizer.share(kept))
        return self.done[choices]


def _fewest(most: int, enough: Callable[[int], bool]) -> int | None:
    """Search by doubling and then halving, since one or two is the usual answer."""
    low, high = 0, min(1, most)
    while high and not enough(high):
        if high == most:
            return None
        low, high = high, min(2 * high, most)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
