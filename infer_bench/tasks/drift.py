"""How far a cell's outputs are from the reference's, summed up one call at a time."""

import array
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from infer_bench.core.drift import Answers, Drift, OutputDrift, as_db, decibels, signal_and_error
from infer_bench.core.items import ItemAnswers, pack
from infer_bench.core.manifest import Output, number_for_a_class
from infer_bench.tasks.detections import Matching

_COORDINATES_FROM = 16  # a column that reaches this is not a score
_FEW_LEVELS, _MANY_LEVELS = 5, 64
_ROUNDING = 1e-4  # scores below this are mostly the rounding error of a sigmoid
_PLAIN_CLASSES = (["probability"], ["index"])
_CONSTANT = 1e-12  # of an output's energy; less is FP32's rounding


class _Variation:
    """The energy of an output about its mean over the items, value by value."""

    def __init__(self, first: np.ndarray) -> None:
        # Sums are taken from the first item, so that a large offset does not cancel them out.
        self._first, self._sum = first.copy(), np.zeros_like(first)
        self._squares, self._items, self._one_shape = 0.0, 0, True

    def add(self, items: np.ndarray) -> None:
        self._one_shape &= items.shape[1:] == self._first.shape
        if self._one_shape:
            apart = items - self._first
            self._sum += apart.sum(0)
            self._squares += float(np.sum(apart**2))
            self._items += len(items)

    @property
    def energy(self) -> float:
        return self._squares - float(np.sum(self._sum**2)) / self._items if self._one_shape else 0


@dataclass
class _Sums:
    name: str
    levels: bool
    signal: float = 0.0
    noise: float = 0.0
    worst: float | None = None
    equal: int = 0
    integers: int = 0
    values: int = 0
    # By axis, for each column: signal energy, noise energy, lowest and highest value.
    columns: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)
    # By axis, the first distinct values of the scores: the reference's and the cell's.
    distinct: dict[int, tuple[set[float], set[float]]] = field(default_factory=dict)
    variation: _Variation | None = None

    def add(
        self,
        expected: np.ndarray,
        actual: np.ndarray,
        by_column: bool = False,
        items: int | None = None,
    ) -> None:
        """`items` is how many the arrays hold, if they are whole outputs."""
        if not expected.size:
            return
        if expected.dtype.kind != "f" and not self.levels:
            # A mask or a label map is mostly background, which an empty answer gets right.
            counted = (expected != 0) | (actual != 0) | (expected.ndim < 3)
            self.equal += int(np.sum(counted & (expected == actual)))
            self.integers += int(np.sum(counted))
            return
        if not np.isfinite(expected).any():
            return
        signal, error = signal_and_error(expected, actual)
        self.values += signal.size
        self.signal += float(np.sum(signal**2))
        self.noise += float(np.sum(error**2))
        self.worst = max(self.worst or 0.0, float(np.max(np.abs(error))))
        if items:
            rows = signal.reshape(items, -1)
            self.variation = self.variation or _Variation(rows[0])
            self.variation.add(rows)
        if not by_column:
            return
        # Detectors keep a row's fields along the last axis, or along the middle one of three.
        for axis in (1, 2) if signal.ndim == 3 else (signal.ndim - 1,):
            unit = self._add_columns(axis, signal, error)
            sides = self.distinct.setdefault(axis, (set(), set()))
            for seen, values in zip(sides, (expected, actual), strict=True):
                if len(seen) < _MANY_LEVELS:
                    seen.update(np.unique(values.compress(unit, axis))[:_MANY_LEVELS].tolist())

    def _add_columns(self, axis: int, signal: np.ndarray, error: np.ndarray) -> np.ndarray:
        """Add to each column's sums, and return which columns have stayed within 0 to 1."""
        rest = tuple(n for n in range(signal.ndim) if n != axis)
        now = np.stack(
            [(signal**2).sum(rest), (error**2).sum(rest), signal.min(rest), signal.max(rest)]
        )
        sums = self.columns.setdefault((axis, signal.shape[axis]), now)
        if sums is not now:
            sums[:2] += now[:2]
            sums[2], sums[3] = np.minimum(sums[2], now[2]), np.maximum(sums[3], now[3])
        return _is_unit(sums[2], sums[3])

    def result(self, matched: float | None) -> OutputDrift:
        scores, levels = [], None
        for (axis, _), (signal, noise, low, high) in self.columns.items():
            unit = _is_unit(low, high)
            large = np.maximum(high, -low) >= _COORDINATES_FROM
            if scored := _score_columns(unit, large, high == low):
                floor = self.values * len(scored) / len(unit) * _ROUNDING**2
                scores.append(decibels(max(signal[scored].sum(), floor), noise[scored].sum()))
                wanted, got = map(len, self.distinct[axis])
                if wanted >= _MANY_LEVELS and got <= _FEW_LEVELS:
                    levels = got
        if matched is None and self.integers:
            matched = self.equal / self.integers
        varying = self.variation.energy if self.variation else 0
        varies = varying > _CONSTANT * self.signal
        return OutputDrift(
            self.name,
            snr_db=None if self.worst is None else decibels(self.signal, self.noise),
            max_abs_err=self.worst,
            score_snr_db=min(scores, default=None),
            score_levels=levels,
            matched=matched,
            varying_snr_db=as_db(self.noise / varying) if varies else None,
        )


def _is_unit(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return (low >= -_ROUNDING) & (high <= 1 + _ROUNDING) & (high > 0)


def _score_columns(unit: np.ndarray, large: np.ndarray, constant: np.ndarray) -> list[int]:
    """The columns within 0 to 1, if the columns are a detector's and not a feature map's."""
    # Mask coefficients may follow a box and its scores, and lie between the two in size.
    box_then_score = len(unit) > 4 and large[:4].all() and unit[4]
    two_kinds = large.any() and np.mean(unit | large | constant) > 0.6
    return np.flatnonzero(unit).tolist() if box_then_score or two_kinds else []


def scores_position(outputs: Sequence[Output], labelled: bool) -> int | None:
    """Labels go with the first output that could be class scores, and prove that it is."""
    scores = (n for n, o in enumerate(outputs) if o.kind == "classes" or (labelled and o.width))
    return next(scores, None)


def answers_position(outputs: Sequence[Output], labelled: bool) -> int | None:
    """The output with class scores, or else with one class. An unlabelled logit may be neither."""
    scores = scores_position(outputs, labelled)
    is_plain = [o.form for o in outputs] in _PLAIN_CLASSES or any(o.score for o in outputs)
    if scores is not None or not (labelled or is_plain):
        return scores
    number = number_for_a_class(outputs)
    return outputs.index(number) if number else None


def read_answers(
    output: Output, expected: np.ndarray, actual: np.ndarray, items: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each item: both sides' classes, whether they agree, and the reference's margin."""
    if output.form == "index":
        wanted, got = expected.ravel(), actual.ravel()
        return wanted, got, wanted == got, np.zeros(len(wanted))
    tables = [side.reshape(items, -1) for side in (expected, actual)]
    if output.names_a_class:  # one number stands for two classes
        first = np.full(tables[0].shape, output.cut)
        tables = [np.hstack([first, table]) for table in tables]
    wanted, got = (table.argmax(1) for table in tables)
    best, chosen = (tables[0][np.arange(items), each].astype("f8") for each in (wanted, got))
    # Where the reference's best scores are level, each of them is its answer.
    return wanted, got, (wanted == got) | np.isclose(chosen, best, 1e-6, 0), best - chosen


class AnswerLog:
    def __init__(self) -> None:
        self._checksums, self._agreed = array.array("H"), array.array("B")
        self._classes, self._wanted = array.array("q"), array.array("q")

    def add_outputs(self, outputs: Sequence[np.ndarray], count: int, per_item: bool) -> None:
        for item in range(count):
            checksum = 0
            for output in outputs:
                checksum = zlib.crc32((output[item] if per_item else output).tobytes(), checksum)
            self._checksums.append(checksum & 0xFFFF)  # enough, since all items must match

    def add_classes(self, classes: np.ndarray, wanted: np.ndarray, agreed: np.ndarray) -> None:
        self._wanted.extend(wanted.astype("i8").tolist())
        self._classes.extend(classes.astype("i8").tolist())
        self._agreed.extend(agreed.tolist())

    def result(self) -> ItemAnswers:
        checksums = pack(np.array(self._checksums))
        if len(self._classes) != len(self._checksums):
            return ItemAnswers(checksums)
        classes, agreed = np.array(self._classes, "i8"), np.array(self._agreed, bool)
        return ItemAnswers(checksums, pack(classes), pack(agreed), pack(np.array(self._wanted)))


class Comparison:
    def __init__(
        self,
        outputs: Sequence[Output],
        per_item: bool,
        labelled: bool,
        log: AnswerLog | None = None,
    ) -> None:
        self._log = log
        self._outputs, self._per_item = outputs, per_item
        self._sums = [_Sums(output.name, output.levels) for output in outputs]
        self._selections = [n for n, output in enumerate(outputs) if output.kind == "selection"]
        self._matching = Matching([outputs[n].name for n in self._selections])
        self._scores = answers_position(outputs, labelled)
        self._answers = Answers()
        self._evaluated = 0
        self._last_expected: Sequence[np.ndarray] = ()
        self.fault: str | None = None

    def add(
        self, expected: Sequence[np.ndarray], actual: Sequence[np.ndarray], labels: np.ndarray
    ) -> None:
        """Add one call's outputs. Rows past the number of `labels` only filled up the batch."""
        self.fault = self.fault or self._find_fault(expected, actual)
        if self.fault:
            return
        count, self._last_expected = len(labels), expected
        self._count(actual, count)
        if self._per_item:
            expected, actual = ([o[:count] for o in side] for side in (expected, actual))
        for n, output in enumerate(self._outputs):
            if output.kind not in ("selection", "random"):
                by_column = expected[n].ndim > 1 and n != self._scores and not output.size_names
                self._sums[n].add(expected[n], actual[n], by_column, count if self._per_item else 1)
        if self._scores is not None:
            self._count_answers(expected[self._scores], actual[self._scores], labels)
        for item in range(count) if self._per_item else [...]:
            wanted, got = ([side[n][item] for n in self._selections] for side in (expected, actual))
            for position, theirs, ours in self._matching.add(wanted, got):
                self._sums[self._selections[position]].add(theirs, ours)

    def add_alone(self, actual: Sequence[np.ndarray], count: int) -> None:
        """Add items whose reference outputs were not kept, in which only a fault can show."""
        sides = zip(self._outputs, self._last_expected, actual, strict=False)
        like = [np.zeros_like(got) if output.size_names else last for output, last, got in sides]
        self.fault = self.fault or self._find_fault(like, actual)
        if not self.fault:
            self._count(actual, count)

    def result(self) -> Drift:
        if self.fault:
            return Drift(self._evaluated, self.fault)
        outputs = tuple(
            sums.result(self._matching.share if n in self._selections else None)
            for n, sums in enumerate(self._sums)
        )
        answers = None if self._scores is None else self._answers
        by_item = self._log.result() if self._log else None
        return Drift(self._evaluated, None, outputs, answers, by_item)

    def _count(self, actual: Sequence[np.ndarray], count: int) -> None:
        self._evaluated += count
        if self._log:
            self._log.add_outputs(actual, count, self._per_item)

    def _find_fault(
        self, expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]
    ) -> str | None:
        if len(expected) != len(actual):
            return f"it gives {len(actual)} outputs, not {len(expected)}"
        for output, wanted, got in zip(self._outputs, expected, actual, strict=True):
            if output.kind in ("selection", "random") and wanted.ndim == got.ndim:
                differing = sum(a != b for a, b in zip(wanted.shape, got.shape, strict=True))
                same_form = differing <= 1 or output.kind == "random"
                spoilt = np.isfinite(wanted).all() and ~np.isfinite(got)
            else:
                same_form = wanted.shape == got.shape
                spoilt = same_form and np.isfinite(wanted) & ~np.isfinite(got)
            if not same_form:
                return f"output '{output.name}' has the shape {got.shape}, not {wanted.shape}"
            if np.any(spoilt):
                return f"output '{output.name}' has NaN or infinite values"
        return None

    def _count_answers(self, expected: np.ndarray, actual: np.ndarray, labels: np.ndarray) -> None:
        assert self._scores is not None
        answers, output = self._answers, self._outputs[self._scores]
        wanted, got, agreed, _ = read_answers(output, expected, actual, len(labels))
        if self._log:
            self._log.add_classes(got, wanted, agreed)
        reference_right, right = wanted == labels, got == labels
        answers.compared += len(labels)
        answers.agreed += int(np.sum(agreed))
        answers.labelled += int(np.sum(labels >= 0))
        answers.both_right += int(np.sum(right & reference_right))
        answers.only_cell_right += int(np.sum(right & ~reference_right))
        answers.only_reference_right += int(np.sum(~right & reference_right))
        if not output.names_a_class and (scores := actual.reshape(len(labels), -1)).shape[1] >= 5:
            top5 = np.argsort(-scores.astype("f8"), axis=1, kind="stable")[:, :5]
            answers.in_top5 = (answers.in_top5 or 0) + int(np.sum(top5 == labels[:, None]))
