"""A run folder: `run.json`, written once, and `records.jsonl`, to which records are appended."""

import contextlib
import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar, cast

from infer_bench.core import records
from infer_bench.core.errors import UsageError, one_line
from infer_bench.core.machine import Machine
from infer_bench.core.records import Block, Header, Record, SystemLoad
from infer_bench.core.serialization import dumps, from_plain, to_plain
from infer_bench.core.version import __version__
from infer_bench.store.files import remove_if_empty, replace_file, writing
from infer_bench.store.migrations import runs as migrations
from infer_bench.store.validation import Validator, check_header

FORMAT = 2
HEADER_FILE, RECORDS_FILE = "run.json", "records.jsonl"
R = TypeVar("R", bound=Record)
_KIND_NAMES = {kind: name for name, kind in records.KINDS.items()}


class Run:
    """A run in memory, but for its samples, which stay on disk until a group's are asked for.

    What every run has is in its attributes. `all` and `last` give the other records.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self._file = folder, folder / RECORDS_FILE
        self.plan = records.Plan((), {})
        self.models: dict[str, records.ModelRecord] = {}
        self.checks: dict[str, records.Check] = {}
        self.failures: dict[str, records.Failure] = {}
        self.quota: dict[str, int] | None = None
        self.notes: list[records.Note] = []
        self.system_loads: list[SystemLoad] = []  # one for each block that was timed
        self.unsettled: Counter[str] = Counter()  # processes, by cell id
        self.block_seconds: dict[str, list[float]] = defaultdict(list)
        self.next_batch: Counter[str] = Counter()  # of the shuffled items, by group
        self.first_batch_only: set[str] = set()  # groups whose turns have no `batches`
        self._block_offsets: dict[str, list[int]] = defaultdict(list)
        self._others: list[Record] = []
        self._end = 0  # of the last whole line
        self.header = read_header(folder)
        for record, length in self._read_records():
            if record:
                self._take(record, length)
            else:
                self._end += length
        self.checks |= migrations.with_reference_classes(self.plan, self.checks)

    @classmethod
    def create(
        cls,
        folder: Path,
        request: dict[str, Any],
        machine: Machine,
        command: str = "sweep",
        code_hashes: dict[str, str] | None = None,
    ) -> "Run":
        started = datetime.now().astimezone().isoformat(timespec="seconds")
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        machine = replace(machine, host="")  # runs are passed on, and it often names its owner
        header = Header(FORMAT, __version__, started, request, machine, command)
        header = replace(header, code_hashes=code_hashes or {})
        with contextlib.suppress(ValueError):  # on another of Windows' drives
            header = replace(header, started_in=os.path.relpath(Path.cwd(), folder.resolve()))
        replace_file(folder / HEADER_FILE, dumps(header, indent=1))
        return cls(folder)

    def append(self, record: Record) -> None:
        fields = {"type": _KIND_NAMES[type(record)], "format": FORMAT, **to_plain(record)}
        line = json.dumps(fields, separators=(",", ":")).encode() + b"\n"
        with writing(self.folder), self._file.open("ab") as stream:
            stream.truncate(self._end)  # drops a line that a kill or a full disk cut off
            stream.write(line)
            stream.flush()
            os.fsync(stream.fileno())
        self._take(record, len(line))
        if isinstance(record, records.Check):
            self.checks |= migrations.with_reference_classes(self.plan, self.checks)

    @property
    def operators(self) -> records.Operators:
        return self.last(records.Operators) or records.Operators(())

    def discard(self) -> None:
        """Remove a run that bad input stopped before it measured anything."""
        self._file.unlink(missing_ok=True)
        (self.folder / HEADER_FILE).unlink()
        remove_if_empty(self.folder)

    def all(self, kind: type[R]) -> list[R]:
        return [record for record in self._others if isinstance(record, kind)]

    def last(self, kind: type[R]) -> R | None:
        return next(reversed(self.all(kind)), None)

    def blocks(self, group: str) -> list[Block]:
        found = []
        for offset in self._block_offsets[group]:
            with self._file.open("rb") as stream:
                stream.seek(offset)
                found.append(cast(Block, self._parse(stream.readline())))
        return found

    def _parse(self, line: bytes) -> Record:
        fields = json.loads(line)
        if "format" in fields:
            _refuse_a_later_format(self.folder, fields)
        return from_plain(records.KINDS[fields["type"]], migrations.record(fields, self.header))

    def _take(self, record: Record, length: int) -> None:
        match record:
            case records.Plan():
                self.plan = record
            case records.ModelRecord():
                self.models[record.subject] = record
            case records.Check():
                self.checks[record.cell_id] = record
            case records.Failure():
                self.failures[record.cell_id] = record
            case records.Block():
                self._take_block(record)
            case records.Quota():
                self.quota = record.blocks
            case records.Note():
                self.notes.append(migrations.with_its_model(record, self.plan))
            case _:
                self._others.append(record)
        self._end += length

    def _take_block(self, block: Block) -> None:
        group = block.contest
        self._block_offsets[group].append(self._end)
        self.block_seconds[group].append(block.wall_s)
        if block.surroundings:
            self.system_loads.append(block.surroundings)
        processes = [pair for part in block.parts for pair in part.items()]
        self.unsettled.update(key for key, process in processes if not process.settled)
        for batches in {turn.batches for _, process in processes for turn in process.turns}:
            if batches:
                self.next_batch[group] = max(self.next_batch[group], batches.first + batches.count)
            else:
                self.first_batch_only.add(group)

    def _read_records(self) -> Iterator[tuple[Record | None, int]]:
        """Yield each record and its length. None is a repeated line, as a merge may leave."""
        if not self._file.exists():
            return
        number, seen, validator = 0, set(), Validator()
        try:
            with self._file.open("rb") as stream:
                for number, line in enumerate(stream, 1):  # noqa: B007
                    if not line.endswith(b"\n"):
                        continue
                    if (key := hashlib.sha256(line.strip()).digest()) in seen:
                        yield None, len(line)
                    else:
                        seen.add(key)
                        validator.check(record := self._parse(line))
                        yield record, len(line)
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise UsageError(
                f"{self._file}, line {number}, cannot be read ({one_line(error, 100)}). "
                "Copy the run again, or delete from that line on and use --resume"
            ) from error


def read_header(folder: Path) -> Header:
    file = folder / HEADER_FILE
    if not file.is_file():
        raise UsageError(f"{folder} is not a run: it has no {HEADER_FILE}. Look in runs/")
    if file.is_symlink() or (folder / RECORDS_FILE).is_symlink():
        raise UsageError(f"{folder} holds links, which are not followed. Copy the files in")
    try:
        header = json.loads(file.read_bytes())
        _refuse_a_later_format(folder, header)
        stored: Header = from_plain(Header, migrations.header(header))
        check_header(stored)
        return stored
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise UsageError(f"{file} cannot be read ({one_line(error)}). Copy it again") from error


def _refuse_a_later_format(folder: Path, stored: dict[str, Any]) -> None:
    if stored["format"] > FORMAT:
        raise UsageError(
            f"{folder} is from a later infer-bench: it has format {stored['format']}, and "
            f"{__version__} reads up to {FORMAT}. Upgrade to read it"
        )
