"""Put each model's chosen cell in a folder that runs without infer-bench."""

import contextlib
import json
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock, Timeout

from infer_bench.analysis.choice import Choice
from infer_bench.analysis.result import Result
from infer_bench.commands.deploy import folder as files
from infer_bench.config.request import Request
from infer_bench.core.errors import StorageError, UsageError
from infer_bench.core.row import Row
from infer_bench.core.task import TaskKind
from infer_bench.harness.measured import Measured
from infer_bench.harness.preflight import DEPLOY_MOVES_FILE, check_deploy_folder, deploy_leftovers
from infer_bench.reporting.phrases import cell_name, model_title
from infer_bench.reporting.text import paragraph, printable
from infer_bench.store.cache import DRAFT_PREFIX
from infer_bench.store.files import slug

_LOCK_FILE = "lock"


def deploy_each(results: Sequence[Result], request: Request) -> str:
    """Deploy runs that were just measured. Each of several hosts gets a folder of its own."""
    assert request.deploy
    names = [result.folder.name if len(request.hosts) > 1 else "" for result in results]
    return "\n".join(
        deploy([result], request.deploy / name, request.workdir)
        for result, name in zip(results, names, strict=True)
    )


def deploy(
    results: Sequence[Result],
    folder: Path,
    workdir: Path,
    own_choice: tuple[Result, Row] | None = None,
) -> str:
    """Write all or nothing, and return the text to print. `own_choice` replaces the verdict's."""
    check_deploy_folder(folder)
    choices = [(result, c) for result in results for c in result.choices if not c.outranked]
    if own_choice:
        result, row = own_choice
        choices = [(result, Choice(result.goal, [row], row, [], [], None))]
    lines = [
        paragraph(f"Not deployed: {model_title(choice.rows[0])}, since no cell was chosen.")
        for _, choice in choices
        if not choice.best
    ]
    winners = [Measured(result.run, c.best, workdir) for result, c in choices if c.best]
    if not winners:
        return printable("\n".join(lines) or "Not deployed: the run has no cells.")
    names = _names([each.row for each in winners]) if len(choices) > 1 else [""]
    try:
        with drafted(folder) as draft:
            for measured, name in zip(winners, names, strict=True):
                cautions, row = files.write(measured, draft / name), measured.row
                if hidden := _module_hidden_by((folder / name).resolve()):
                    (draft / name / "__init__.py").unlink()
                    cautions.append(
                        f"the folder has no __init__.py, since as a package it would hide "
                        f"{hidden}. Import `Model` from its run.py, or deploy under another name"
                    )
                lines += [
                    paragraph(f"Deployed {model_title(row)}, {cell_name(row)}. To check it:"),
                    f"  pip install -r {shlex.quote(str(folder / name / 'requirements.txt'))}",
                    f"  python {shlex.quote(str(folder / name / 'run.py'))} --self-test",
                    *_how_to_use(measured, folder / name / "run.py"),
                    *(paragraph(text, "  - ") for text in cautions),
                ]
    except OSError as error:
        raise StorageError(
            f"--deploy {folder}: {error}. The run is kept: try again with `report RUN --deploy DIR`"
        ) from error
    return printable("\n".join(lines))


def _module_hidden_by(package: Path) -> str | None:
    """The module that this package would hide from a program in its parent folder."""
    name = package.name
    if (package.parent / f"{name}.py").is_file():
        return f"{name}.py"
    spec = find_spec(name) if name.isidentifier() else None
    if spec and spec.origin and not (Path(spec.origin).parent / "deployment.json").exists():
        return f"the module {name}"
    return None


def _how_to_use(measured: Measured, script: Path) -> list[str]:
    task = measured.model.task
    if measured.model.manifest.tokenizer:
        return [f"  python {shlex.quote(str(script))} --text 'Your own words'"]
    if not task or task.kind not in (TaskKind.DETECTION, TaskKind.SEGMENTATION):
        return []
    return [f"  python {shlex.quote(str(script))} photo.jpg --draw drawn.png"]


def _names(rows: Sequence[Row]) -> list[str]:
    names: list[str] = []
    for row in rows:
        model = Path(row.model)
        stem = model.stem if model.suffix.lower() in (".onnx", ".pt2") else row.model
        name = slug("-".join(str(part) for part in (stem, row.shape, row.rate) if part))
        options = (f"{name}-{n}" if n > 1 else name for n in range(1, len(rows) + 1))
        names.append(next(each for each in options if each.lower() not in map(str.lower, names)))
    return names


@contextlib.contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """A killed deploy must not block the next. The draft is inside, as `folder` may be a mount."""
    folder.mkdir(parents=True, exist_ok=True)
    _clear_leftovers(folder)
    with (
        tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=folder) as draft,
        FileLock(Path(draft, _LOCK_FILE)),
    ):
        (files := Path(draft, "files")).mkdir()
        yield files
        names = [entry.name for entry in files.iterdir()]
        Path(draft, DEPLOY_MOVES_FILE).write_text(json.dumps(names))
        for name in names:
            (files / name).rename(folder / name)


def _clear_leftovers(folder: Path) -> None:
    leftovers = deploy_leftovers(folder)
    for draft in (each for each in leftovers if each.name.startswith(DRAFT_PREFIX)):
        try:
            with FileLock(draft / _LOCK_FILE, blocking=False):
                pass
        except Timeout:
            raise UsageError(
                f"--deploy {folder}: another command is writing there. Give another folder"
            ) from None
    for entry in leftovers:
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
