"""What `doctor --verify` prints."""

from pathlib import Path

from infer_bench.commands.doctor.finding import Finding, Outcome, Verification
from infer_bench.core.grouping import grouped
from infer_bench.reporting.document import Bullets, Facts, Section, listing, prose
from infer_bench.reporting.progress import duration


def sections(found: Verification, file: Path) -> list[Section]:
    absent = [f for f in found.having(Outcome.NOT_HERE) if f.check == "install"]
    shown = [f for f in found.findings if f not in absent and f.outcome != Outcome.NOT_REACHED]
    not_reached = [
        f"{_title(own[0])}: {', '.join(each.check for each in own)}"
        for own in grouped(found.having(Outcome.NOT_REACHED), _title)
    ]
    facts = {"machine": found.machine.name, "took": duration(found.seconds), "file": str(file)}
    if absent:
        facts["not here"] = f"{', '.join(each.engine for each in absent)}; see infer-bench doctor"
    why = (
        "as it was interrupted" if found.interrupted else "in time; raise --budget or name --engine"
    )
    return [
        *(Section(_title(own[0]), [*map(_line, own)]) for own in grouped(shown, _title)),
        listing(f"Not reached {why}", not_reached),
        Section("", [Facts("", facts)]),
        prose(_verdict(found)),
    ]


def _title(finding: Finding) -> str:
    return f"{finding.engine} on {finding.device}"


def _line(finding: Finding) -> Bullets:
    outcome = finding.outcome.upper() if finding.outcome == Outcome.FAULT else finding.outcome
    return Bullets([finding.text], marker=f"{finding.check:<13}  {outcome:<11} ")


def _verdict(found: Verification) -> str:
    passed = len(found.having(Outcome.OK, Outcome.FALLBACK))
    if faults := found.having(Outcome.FAULT):
        listed = "; ".join(
            f"{_title(own[0])} ({', '.join(each.check for each in own)})"
            for own in grouped(faults, _title)
        )
        return (
            f"Failed. Do not trust: {listed}. Unless a line above gives the fix, attach the file "
            "to a bug report. Paths, your user name and the host's name are taken out of it."
        )
    if found.verdict == "passed":
        return f"Passed: {passed} of {passed} checks."
    unclear, left = (len(found.having(o)) for o in (Outcome.CANNOT_TELL, Outcome.NOT_REACHED))
    if not passed + unclear + left:
        return (
            "Incomplete: no engine could run the model. `infer-bench doctor` says how to get one."
        )
    counts = {"passed": passed, "cannot tell": unclear, "not reached": left}
    listed = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
    return f"Incomplete, with no fault found: {listed}."
