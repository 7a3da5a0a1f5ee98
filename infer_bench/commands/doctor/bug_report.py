"""The one file to attach to a bug report."""

import os
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from infer_bench.commands.doctor.finding import Verification
from infer_bench.commands.doctor.redaction import Redactor
from infer_bench.config.request import Request, as_arguments
from infer_bench.core.errors import UsageError
from infer_bench.core.serialization import dumps, to_plain
from infer_bench.core.version import __version__


def new_file(asked: Path | None) -> Path:
    """The file is checked before the work, so that five minutes are not lost."""
    file = asked or Path(f"infer-bench-verify-{datetime.now():%Y%m%d-%H%M%S}.json")
    if os.path.lexists(file):
        raise UsageError(f"--out {file} exists already. Give a new file")
    if not (file.parent.is_dir() and os.access(file.parent, os.W_OK | os.X_OK)):
        raise UsageError(f"cannot write {file.absolute()}. Give --out a file in another folder")
    return file


def as_json(found: Verification, request: Request) -> str:
    paths = [str(request.bundle or ""), *(engine.python or "" for engine in request.engines)]
    redactor = Redactor(filter(None, paths), found.private_names)
    places = {flag: "<path>" for flag in ("bundle", "out") if flag in request.given}
    report = {
        "infer_bench": __version__,
        "flags": as_arguments(request.given | places),
        "verdict": found.verdict,
        "seconds": round(found.seconds),
        "machine": replace(found.machine, host="<host>"),
        "engines": found.engines,
        "findings": found.findings,
    }
    redacted = redactor.plain(to_plain(report))
    # A Jetson's user is often `nvidia`, and its host `orin`. The chips' names are no one's own.
    redacted["machine"] |= {"cpu": found.machine.cpu, "gpus": found.machine.gpus}
    return dumps(redacted, indent=1)
