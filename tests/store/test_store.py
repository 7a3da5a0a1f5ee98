import os
import threading
import time

import pytest

from infer_bench import InferBenchError, UsageError
from infer_bench.analysis.times import windows_of
from infer_bench.core.records import Note, Pipeline, Tuning, Window
from infer_bench.store.cache import ENGINES, Cache
from infer_bench.store.run import Run
from tests import runs


class Maker:
    def __init__(self):
        self.calls = 0

    def __call__(self, folder):
        self.calls += 1
        (folder / "plan").write_bytes(b"0123456789")
        time.sleep(0.02)


def get(workdir, make, name="net", **made_from):
    return Cache(workdir).get(ENGINES, name, made_from, make)


def test_an_artifact_is_made_once_for_each_key(tmp_path):
    make = Maker()
    folders = [get(tmp_path, make, version=version).folder for version in (1, 1, 2)]
    assert folders[0] == folders[1] != folders[2]
    assert make.calls == 2


@pytest.mark.parametrize(
    ("file", "content"), [("plan", b"01234"), ("plan", b"012345678X"), ("manifest.json", b'{"fo')]
)
def test_a_cut_off_or_altered_artifact_is_made_again(tmp_path, file, content):
    (get(tmp_path, Maker()).folder / file).write_bytes(content)
    again = Maker()
    assert (get(tmp_path, again).folder / "plan").read_bytes() == b"0123456789"
    assert again.calls == 1


def test_a_failed_build_leaves_nothing(tmp_path):
    def fail(folder):
        (folder / "plan").write_text("half")
        raise InferBenchError("no")

    with pytest.raises(InferBenchError):
        get(tmp_path, fail)
    assert [entry.name for entry in (tmp_path / ENGINES).iterdir()] == [".locks"]


def test_two_commands_in_one_workdir_make_it_once(tmp_path):
    make = Maker()
    both = [threading.Thread(target=get, args=(tmp_path, make)) for _ in range(2)]
    for thread in both:
        thread.start()
    for thread in both:
        thread.join()
    assert make.calls == 1


def test_a_name_cannot_lead_out_of_the_cache(tmp_path):
    assert get(tmp_path, Maker(), name="../../$(x) y").folder.parent == tmp_path / ENGINES


def test_pruning_takes_the_stale_and_the_half_made_and_nothing_of_the_users(cli):
    fresh, stale = (get(cli.folder, Maker(), name).folder for name in ("fresh", "stale"))
    os.utime(stale, (0, time.time() - 40 * 86400))
    draft, own = (fresh.with_name(f"{name}-0123456789ab") for name in (".draft-x", "mine"))
    for folder in (draft, own):
        folder.mkdir()
        (folder / "model.onnx").write_text("x")
    assert "3 entries" in cli("cache").out
    assert "Deleted 2 entries" in cli("cache", "--prune").out
    assert [folder.exists() for folder in (fresh, stale, draft, own)] == [True, False, False, True]
    assert "Deleted 1 entries" in cli("cache", "--prune", "FRESH").out
    assert own.exists()


@pytest.fixture
def run(tmp_path):
    cell = runs.cell("a")
    return runs.write(tmp_path / "run", [cell], runs.steady({cell: 1}))


def test_a_cut_off_last_line_is_dropped_and_written_over(run):
    file = run.folder / "records.jsonl"
    whole = file.read_bytes()
    file.write_bytes(whole + b'{"type":"block","contest":"ab')
    Run(run.folder).append(Note("after"))
    note = b'{"type":"note","format":2,"text":"after","model":null,"of_cell":false}\n'
    assert file.read_bytes() == whole + note


def test_a_damaged_line_is_named(run):
    file = run.folder / "records.jsonl"
    file.write_bytes(file.read_bytes().replace(b'"load_s":0.1', b'"load_s":"x"'))
    with pytest.raises(UsageError, match="line 3"):
        Run(run.folder)


def test_a_damaged_record_of_one_command_is_named_before_it_is_asked_for(run):
    with (run.folder / "records.jsonl").open("a") as stream:
        stream.write('{"type":"tuning","timed":"many"}\n')
    with pytest.raises(UsageError, match=r"line \d+, cannot be read"):
        Run(run.folder)


def test_other_records_are_given_by_kind_in_their_order(run):
    first, second = (Tuning(None, None, timed, 9, 1.0) for timed in (1, 2))
    for record in (first, Window("a", 0, 1, 1, 1, 1, 1), second):
        run.append(record)
    again = Run(run.folder)
    assert (again.all(Tuning), again.last(Tuning)) == ([first, second], second)
    assert (again.all(Pipeline), again.last(Pipeline)) == ([], None)


def test_a_soak_that_started_again_drops_its_earlier_windows(run):
    starts = (("a", 0), ("a", 1), ("b", 0), ("a", 0), ("a", 2))
    for cell_id, at_s in starts:
        run.append(Window(cell_id, at_s, 1, 1, 1, 1, 1))
    assert [window.at_s for window in windows_of(run, "a")] == [0, 2]


@pytest.mark.parametrize(
    ("file", "later"),
    [("run.json", '{"format": 3}'), ("records.jsonl", '{"type": "novel", "format": 3}\n')],
)
def test_a_run_that_a_later_release_began_or_resumed_is_refused(run, file, later):
    (run.folder / file).write_text(later)
    with pytest.raises(UsageError, match=r"a later infer-bench: it has format 3.*Upgrade"):
        Run(run.folder)


def test_links_in_a_run_are_not_followed(run, tmp_path):
    file = run.folder / "records.jsonl"
    file.symlink_to(file.rename(tmp_path / "elsewhere"))
    with pytest.raises(UsageError, match="links"):
        Run(run.folder)
