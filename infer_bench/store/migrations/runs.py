"""The migration of a run's header and records from format 1 to format 2.

Format 1 gained fields under one number, so each step fills in only what is absent.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from infer_bench.config.request import parse_preprocess
from infer_bench.core.cell import rival_groups
from infer_bench.core.machine import names_no_chip
from infer_bench.core.records import Check, Header, Note, Plan
from infer_bench.core.row import known

Plain = dict[str, Any]


def header(stored: Plain) -> Plain:
    if stored["format"] > 1:
        return stored
    return {"trim": 0.0, **stored, "format": 2, "machine": _machine(stored["machine"])}


def record(stored: Plain, run: Header) -> Plain:
    """Each record has a format of its own, since a later release may have resumed the run."""
    if "format" in stored:
        return stored
    if stored["type"] == "model":
        return stored | {
            "manifest": manifest(stored["manifest"], run.request),
            "evaluation": _evaluation(stored["evaluation"], run.request),
        }
    if stored["type"] == "failure" and run.command == "ops":
        return _failure(stored)
    return stored


def manifest(stored: Plain, flags: Plain) -> Plain:
    """`flags` are those that the model was made with, as far as they are known."""
    if {**stored}.get("preprocess_given"):
        return stored
    return stored | {"preprocess_given": sorted(parse_preprocess(flags))}


def with_reference_classes(plan: Plan, checks: Mapping[str, Check]) -> dict[str, Check]:
    """The checks that lack the reference's answers, with those that they or a rival can tell."""
    completed: dict[str, Check] = {}
    if not any(map(_lacks_reference_classes, checks.values())):  # as in every current run
        return completed
    for cells in rival_groups(plan.cells).values():
        rivals = [checks[cell.id] for cell in cells if cell.id in checks]
        for check in filter(_lacks_reference_classes, rivals):
            found = next(filter(None, map(_reference_classes, (check, *rivals))), None)
            by_item = replace(known(check.drift.by_item), reference_classes=found)
            completed[check.cell_id] = replace(check, drift=replace(check.drift, by_item=by_item))
    return completed


def _lacks_reference_classes(check: Check) -> bool:
    by_item = check.drift.by_item
    return bool(by_item and by_item.classes and not by_item.reference_classes)


def with_its_model(note: Note, plan: Plan) -> Note:
    """Format 1 has only a note's text, which begins with its model's name."""
    if note.model is not None:
        return note
    models = {cell.model for cell in plan.cells}
    if (heading := note.text.partition(": ")[0]) in models:
        return replace(note, model=heading)
    model = max((name for name in models if note.text.startswith(f"{name} ")), key=len, default="")
    return replace(note, model=model, of_cell=bool(model))


def _reference_classes(check: Check) -> str | None:
    by_item, answers = check.drift.by_item, check.drift.answers
    if not by_item:
        return None
    always_agrees = answers and answers.agreed == answers.compared
    return by_item.reference_classes or (by_item.classes if always_agrees else None)


def _machine(stored: Plain) -> Plain:
    """Before revision 2, ARM's cores had no names, and few features were read off Linux."""
    unrecorded = []
    if {**stored}.get("revision", 1) < 2:
        unrecorded += ["performance_cores", "jetson"]
        if names_no_chip(stored["cpu"]):
            unrecorded.append("cpu")
        if not str(stored["system"]).startswith("Linux"):
            unrecorded.append("cpu_features")
    return stored | {"host": "", "unrecorded": unrecorded}  # a host's name often holds its owner's


def _evaluation(stored: Plain, flags: Plain) -> Plain:
    """The flags tell of a function and of arrays. Other data may or may not have been pictures."""
    if {**stored}.get("preprocessed_by"):
        return stored
    arrays = str(flags.get("data", "")).lower().endswith((".npy", ".npz"))
    by = "function" if "preprocess" in flags else "user" if arrays else None
    return stored | {"preprocessed_by": by}


def _failure(stored: Plain) -> Plain:
    """A case that `ops` skipped was marked only by the words of its reason."""
    reason = str(stored["reason"])
    if stored.get("skipped") or not reason.startswith("skipped"):
        return stored
    found = re.fullmatch(r"skipped for time: it needs about --budget (\d+)", reason)
    return stored | {"skipped": True, "needs_budget_s": float(found[1]) if found else None}
