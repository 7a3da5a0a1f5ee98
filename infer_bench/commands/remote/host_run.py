"""One host's run, from connecting to fetching it."""

import contextlib
import re
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from infer_bench.analysis.result import Result
from infer_bench.commands.remote.job import RemoteRun, RemoteState
from infer_bench.commands.remote.ssh import Unreachable
from infer_bench.config.flags import BOARD, FLAGS, Given, role_of
from infer_bench.config.request import Host, Request, as_arguments, as_command, normalise
from infer_bench.config.variant import IN_BUNDLE
from infer_bench.core.cell import Status
from infer_bench.core.errors import InferBenchError, UsageError
from infer_bench.harness import results, resuming, run_folder
from infer_bench.harness.request import parse
from infer_bench.reporting.progress import Progress
from infer_bench.store.cache import ENGINES, drafting, folders_in, read_artifact, with_hash
from infer_bench.store.files import GIT_IGNORE_FILE, remove_if_empty, replace_file, writing
from infer_bench.store.run import HEADER_FILE, RECORDS_FILE, Run

JOB_FILE = ".host-job"  # it holds the job's id, in the run's folder, while the host has the job
_ERROR_MARK = "infer-bench: "


class HostRun:
    def __init__(self, request: Request, host: Host, command: str, progress: Progress) -> None:
        """`request.out` is this host's own folder, if it has one yet."""
        self.host, self._request, self._command, self._progress = host, request, command, progress
        self._job = RemoteRun(host, secrets.token_hex(8))
        self._state: RemoteState | None = None  # None until the host has the job
        self._started = False
        out = request.out
        self._is_on_host = bool(out and (out / JOB_FILE).exists())
        self._result: Result | None = None
        if out and request.resume and not self._is_on_host and (out / HEADER_FILE).exists():
            self._result = _fetched_already(out)
        if self._is_on_host and not request.resume:
            raise UsageError(f"--out {out} holds a run already. Give another, or add --resume")
        if self.is_new:
            run_folder.resolve(request.given, command)  # for its checks of --out

    @property
    def is_new(self) -> bool:
        return not self._is_on_host and not self._result

    def connect(self) -> None:
        if self._is_on_host:
            self._job = RemoteRun(self.host, _stored_identity(self._out))
            self._state = _state_to_resume(self._job, self._request.given, self._out)
        elif self.is_new:
            self._progress.step(f"connecting to {self.host.name}")
            try:
                self._job.state()
            except Unreachable as error:
                raise Unreachable(
                    f"{error}. Check that this works: ssh {self.host.name}"
                ) from error

    def send(self, bundle: Path) -> None:
        request, progress = self._request, self._progress
        progress.step(f"copying to {self.host.name}")
        self._job.send(bundle, request.given, lambda share: progress.detail(f"{share:.0%}"))
        out = request.out or run_folder.new_folder(request.workdir / "runs")
        with writing(out):
            out.mkdir(parents=True, exist_ok=True)
        replace_file(out / JOB_FILE, self._job.identity)
        self._request = replace(request, out=out)
        self._state = RemoteState(False, None, request.given)

    def start(self) -> None:
        """Once started, the job runs on the host by itself."""
        if state := self._state:
            self._started = True
            if not state.running and state.status != 0:
                with self._with_resume_hint():
                    self._job.start([f"--command={self._command}", *_arguments(state.flags)])

    def finish(self) -> Result:
        if self._result:
            return self._result
        job, out = self._job, self._out
        with self._with_resume_hint():
            complaint = _follow(job, self._progress)
            ended, result = job.state(), _fetch(job, out, self._progress)
        self._started = False
        message = (
            f"on {job.host.name}: {complaint or 'the sweep was killed, or the host restarted'}"
        )
        if result and _is_complete(result):
            _forget(job, out)
            if complaint:  # such as a power mode that could not be put back
                raise InferBenchError(f"{message}. The run is whole, in {out}")
            return result
        if ended and ended.status == 2 and not result:
            _forget(job, out)
            raise UsageError(message)
        raise InferBenchError(f"{message}. To go on: {self._resume}")

    def stop(self) -> None:
        """Stop the job, and fetch what it has measured."""
        if self._started:
            self._progress.say(f"stopping the sweep on {self.host.name}; to go on: {self._resume}")
            with contextlib.suppress(Unreachable):
                self._job.stop()
                _fetch(self._job, self._out, self._progress)

    @property
    def _out(self) -> Path:
        assert self._request.out
        return self._request.out

    @property
    def _resume(self) -> str:
        given = self._request.given
        place = {flag: given[flag] for flag in ("host", "host-dir") if flag in given}
        return as_command(self._command, place | {"out": str(self._out), "resume": True})

    @contextlib.contextmanager
    def _with_resume_hint(self) -> Iterator[None]:
        try:
            yield
        except Unreachable as error:
            raise Unreachable(
                f"{error}. The sweep goes on there; to return to it: {self._resume}"
            ) from error


def _stored_identity(out: Path) -> str:
    identity = (out / JOB_FILE).read_text(errors="replace")
    if not re.fullmatch(r"[0-9a-f]{16}", identity):
        raise UsageError(f"{out / JOB_FILE} is damaged. Start a new run")
    return identity


def _state_to_resume(job: RemoteRun, given: Given, out: Path) -> RemoteState:
    state = job.state()
    if not state:
        raise UsageError(
            f"--resume: {job.host.name} does not have the run of {out}. "
            "Give the --host and --host-dir that it was started with"
        )
    first = normalise(state.flags)
    for flag, value in given.items():
        role = role_of(flag)
        # Files that have gone into the bundle are not read again, so nothing would check them.
        if role.may_change and not (role.stored and FLAGS[flag].form == "path"):
            continue
        on_board = role == BOARD and value != first.get(flag)
        if on_board or parse(first | {flag: value}) != parse(first):
            raise resuming.began_otherwise(out, flag, first)
    return replace(state, flags=first | given)


def _fetched_already(out: Path) -> Result:
    result = results.read(Run(out))
    if not _is_complete(result):
        raise UsageError(f"--resume: the run in {out} was not started with --host. Drop that")
    return result


def _arguments(flags: Given) -> list[str]:
    """The arguments of board.sh. The model and data flags have gone into the bundle."""
    chosen = {flag: value for flag, value in flags.items() if role_of(flag).on_host}
    if "bundle" in flags and "model" in flags:  # it picks among the bundle's models
        chosen["model"] = flags["model"]
    if "variant" in flags:
        chosen["variant"] = [f"{each.partition('=')[0]}={IN_BUNDLE}" for each in flags["variant"]]
    if "host-python" in flags:
        chosen["python"] = flags["host-python"]
    return as_arguments(chosen)


def _follow(job: RemoteRun, progress: Progress) -> str | None:
    """Show the host's progress until its sweep ends, and give its error message, if any."""
    complaints = []

    def show(line: str) -> None:
        if line.startswith(_ERROR_MARK):
            complaints.append(line.removeprefix(_ERROR_MARK))
        elif re.match(r"(looking|building|checking|timing) ", line):
            progress.step(f"{job.host.name}: {line}")
        elif line and not line.startswith("to go on,"):  # that names a folder of the host's
            progress.say(f"{job.host.name}: {line}")

    job.follow(show, lambda: progress.step(f"lost {job.host.name}; connecting again"))
    return "; ".join(complaints) or None


def _fetch(job: RemoteRun, out: Path, progress: Progress) -> Result | None:
    progress.step(f"fetching from {job.host.name}")
    # The name is new each time, since two commands may follow one job.
    with writing(out), drafting(out / secrets.token_hex(4)) as scratch:
        fetched, manifests = job.fetch_results(scratch / "results")
        if not (fetched / HEADER_FILE).exists():
            return None
        for name in (name for name in (RECORDS_FILE, HEADER_FILE) if (fetched / name).exists()):
            (fetched / name).replace(out / name)
        result = results.store(Run(out))
        # They stay with the run: in this machine's cache they could pass for its own.
        measured = _engines_of(result.run, manifests)
        names = [name for name in measured if not read_artifact(out / ENGINES / name)]
        if names:
            job.fetch_engines(names, scratch / ENGINES)
        for name in names:
            if not read_artifact(scratch / ENGINES / name):
                progress.say(f"note: the engine {name} came back damaged, and was left out")
                continue
            shutil.rmtree(out / ENGINES / name, ignore_errors=True)
            (out / ENGINES).mkdir(exist_ok=True)
            # Here it is a part of the run, and is ignored or committed with that.
            (scratch / ENGINES / name / GIT_IGNORE_FILE).unlink(missing_ok=True)
            (scratch / ENGINES / name).rename(out / ENGINES / name)
        return result


def _engines_of(run: Run, manifests: Path) -> list[str]:
    was_checked = with_hash(*(check.artifact_hash for check in run.checks.values()))
    return [folder.name for folder in folders_in(manifests, was_checked)]


def _is_complete(result: Result) -> bool:
    return bool(result.rows) and all(row.status != Status.PENDING for row in result.rows)


def _forget(job: RemoteRun, out: Path) -> None:
    (out / JOB_FILE).unlink()
    remove_if_empty(out)
    with contextlib.suppress(InferBenchError):  # what is left there costs only disk space
        job.remove()
