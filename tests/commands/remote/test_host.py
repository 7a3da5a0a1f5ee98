import contextlib
import io
import json
import os
import shlex
import shutil
import signal
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

import infer_bench
from infer_bench.commands.remote import archive, host_run
from infer_bench.core.artifact import SIDECAR_PREFIX, Artifact
from infer_bench.core.errors import InferBenchError
from infer_bench.harness import run_folder
from infer_bench.harness.request import parse
from infer_bench.store.cache import MANIFEST_FILE, read_artifact
from infer_bench.store.run import Run
from infer_bench.system import machine
from tests import graphs, runs
from tests.commands.remote.sshd import SSHD, Server
from tests.conftest import Cli, records_of, rows_of, wait_until

CELL = ("--engine=ort", "--fp32", "--batch=1", "--threads=1")
AWKWARD = "a b'c\"$(touch ran);`touch ran`&*"


@contextlib.contextmanager
def serving(tmp_path_factory):
    if not SSHD or not shutil.which("ssh") or sys.platform != "linux":
        pytest.skip("needs Linux, with OpenSSH's server and client")
    server = Server(tmp_path_factory.mktemp("sshd"))
    server.start()
    try:
        yield server
    finally:
        server.stop()


@pytest.fixture
def server(tmp_path_factory):
    with serving(tmp_path_factory) as server:
        yield server


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("desktop"))
    graphs.classifier(cli.folder / "tiny.onnx")
    assert cli("export", "--model", "tiny.onnx", "--fp32", "--bundle", "bundle").status == 0
    return cli.folder / "bundle"


@pytest.fixture
def there(tmp_path):
    return tmp_path / "there"


@pytest.fixture
def host(server, cli, there):
    cli.env |= server.env
    return ("--host=board", f"--host-dir={there}", f"--host-python={sys.executable}")


def blocks_on(there):
    return [
        b
        for file in there.glob("jobs/*/run/records.jsonl")
        for b in records_of(file.parent, "block")
    ]


@contextlib.contextmanager
def held_sweep(server, cli, there, *flags):
    """A sweep whose log is being followed, and which waits on the host after its first block."""
    with server.holding_sweeps():
        sweep = cli.start("sweep", *flags, *CELL, "--out=run")
        assert any("block 1 of" in line for line in sweep.stderr)
        wait_until(lambda: blocks_on(there), sweep)
        yield sweep


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A finished sweep, whose folder on the host and engine's label mean much to a shell."""
    cli = Cli(tmp_path_factory.mktemp("swept"))
    graphs.classifier(cli.folder / "tiny.onnx")
    cli.there = there = cli.folder / AWKWARD
    (there / "engines/of-another-run").mkdir(parents=True)
    (there / "engines/of-another-run/manifest.json").write_text('{"files": {}}')
    cli.host = ("--host=board", f"--host-dir={there}", f"--host-python={sys.executable}")
    with serving(tmp_path_factory) as server:
        cli.env |= server.env
        cli.sweep(*cli.host, "--model=tiny.onnx", f"--engine=ort:label={AWKWARD}", *CELL[1:])
        yield cli


def test_a_sweep_runs_on_the_host(swept):
    assert [row["status"] for row in rows_of(swept.run)] == ["ok"]
    assert "board: timing tiny.onnx" in swept.last.err


def test_the_engines_that_need_a_converter_run_there(cli, host, tiny):
    pytest.importorskip("ncnn", reason='needs pip install ".[ncnn]"')
    pytest.importorskip("MNN", reason='needs pip install ".[mnn]"')
    rows = cli.sweep("--model", tiny, *host, "--engine=ncnn,mnn", *CELL[1:])
    assert [(row["engine"], row["status"]) for row in rows] == [("ncnn", "ok"), ("mnn", "ok")]


def test_variants_go_to_the_host(cli, host, tiny):
    graphs.classifier(cli.folder / "copy.onnx", shape="1,3,16,16")
    rows = cli.sweep(*host, f"--model={tiny}", "--variant=copy=copy.onnx", *CELL)
    assert [(row["model_variant"], row["status"]) for row in rows] == [(None, "ok"), ("copy", "ok")]


def test_names_stay_text_on_the_host(swept):
    assert rows_of(swept.run)[0]["engine"] == AWKWARD
    assert not list(swept.folder.parent.rglob("ran"))


def test_its_engine_comes_back_into_the_run_and_not_the_cache(swept):
    (engine,) = (swept.run / "engines").iterdir()
    assert read_artifact(engine).hash == records_of(swept.run, "check")[0]["artifact_hash"]
    assert not list(swept.folder.glob("engines/*/manifest.json"))


def test_a_finished_sweep_leaves_no_job_on_the_host(swept):
    assert not list((swept.there / "jobs").iterdir())


def test_it_prints_the_report_of_the_fetched_run(swept):
    report = swept("report", swept.run).out
    assert "tiny.onnx" in report and report in swept.last.out


def test_resuming_a_fetched_run_prints_it_again(swept):
    assert swept("sweep", *swept.host, "--out", swept.run, "--resume").out == swept.last.out


def test_tune_searches_there(cli, tiny, host):
    flags = ("--engine=ort:optimize=all", "--fp32", "--threads=1", "--max-p50-ms=5000")
    tuned = cli("tune", *host, "--model", tiny, *flags, "--budget=1s")
    assert tuned.status == 0, tuned.err
    assert "within your limits" in tuned.out and "board: timing afresh" in tuned.err
    assert "infer-bench sweep --model=tiny.onnx" in tuned.out and "--host=board" in tuned.out


def test_a_vendors_graph_goes_there(cli, tiny, host):
    flags = ("--engine=ort", "--int8", "--quantizer=ort", "--batch=1", "--threads=1")
    (row,) = cli.sweep(*host, "--model", tiny, *flags)
    assert (row["quantizer"], row["ran_precision"]) == ("ort", "int8")


def test_the_python_api_takes_a_host(server, in_folder, bundle, there, monkeypatch):
    monkeypatch.setenv("PATH", server.env["PATH"])
    host = {"host": "board", "host_dir": there, "host_python": sys.executable}
    rows = infer_bench.sweep(bundle=bundle, engine="ort", batch=1, blocks=1, **host)
    assert [row["status"] for row in rows] == ["ok", "unsupported"]  # the bundle has no INT8
    assert list(there.glob("engines/*/manifest.json"))


def test_a_dropped_connection_is_made_again(server, cli, host, bundle, there):
    with held_sweep(server, cli, there, *host, "--bundle", bundle, "--blocks=2") as sweep:
        server.drop_connections()
    err = sweep.communicate()[1]
    assert sweep.returncode == 0, err
    assert "lost board; connecting again" in err
    assert [err.count(f"block {number} of 2") for number in (1, 2)] == [0, 1]  # the first was read


def test_a_host_out_of_reach_goes_on_and_loses_no_block(server, cli, host, bundle, there):
    with held_sweep(server, cli, there, *host, "--bundle", bundle, "--blocks=3") as sweep:
        server.stop()
        at_the_drop = blocks_on(there)
        message = sweep.communicate()[1].splitlines()[-1]
    server.start()
    assert sweep.returncode == 1
    assert "cannot reach board" in message and message.endswith("--out=run --resume")
    wait_until(lambda: len(blocks_on(there)) == 3)
    on_the_host = blocks_on(there)
    assert len(at_the_drop) == 1

    assert "holds no run" in cli.refuses("sweep", "--out=run", "--resume")
    assert "had --batch 1" in cli.refuses("sweep", *host, "--out=run", "--resume", "--batch=2")
    assert cli("sweep", *host[:2], "--out=run", "--resume").status == 0
    assert records_of(cli.folder / "run", "block") == on_the_host


def test_an_interrupt_stops_the_host_and_resume_goes_on(server, cli, host, bundle, there):
    run = cli.folder / "run"
    with held_sweep(server, cli, there, *host, "--bundle", bundle, "--blocks=3") as sweep:
        sweep.send_signal(signal.SIGTERM)
        err = sweep.communicate()[1]
    assert sweep.returncode == 130, err
    before = records_of(run, "block")
    assert before == blocks_on(there) and rows_of(run)[0]["status"] == "pending"

    elsewhere = (host[0], f"--host-dir={there}-not")
    assert "does not have the run" in cli.refuses("sweep", *elsewhere, "--out=run", "--resume")
    assert cli("sweep", *host, "--out=run", "--resume").status == 0
    after = records_of(run, "block")
    assert len(after) == 3 and after[: len(before)] == before


def test_the_hosts_own_errors_come_back_in_one_line(cli, host, bundle, there):
    refusal = cli.refuses("sweep", *host, "--bundle", bundle, "--engine=ort:python=nowhere/python")
    assert refusal.startswith("on board: --engine ort:python=nowhere/python: no such program")
    assert not list(cli.folder.glob("runs/*")) and not list(there.glob("jobs/*"))
    failed = cli("sweep", *host[:2], "--host-python=nowhere/python", "--bundle", bundle)
    assert failed.status == 1
    assert "on board: nowhere/python is not Python 3.10" in failed.err.splitlines()[-1]


def test_an_unreachable_host_is_found_before_the_export(server, cli, host, tiny):
    server.stop()
    failed = cli("sweep", *host, "--model", tiny)
    server.start()
    assert failed.status == 1
    assert "Connection refused). Check that this works: ssh board" in failed.err
    assert not (cli.folder / "models").exists()


@pytest.mark.parametrize(
    "name", ["-oProxyCommand=true", "me@-board", "a b", "board;true", "$(true)"]
)
def test_a_host_that_is_not_a_name_is_refused(name):
    with pytest.raises(infer_bench.UsageError, match="give user@machine"):
        parse({"host": name})


def test_board_flags_need_a_host(cli):
    assert "needs --host" in cli.refuses("sweep", "--max-clocks")


def test_the_host_is_never_taken_from_a_stored_run(tmp_path):
    Run.create(tmp_path, {"host": "board", "batch": ["3"]}, machine.describe())
    assert json.loads((tmp_path / "run.json").read_text())["request"]["host"] == "board"
    request = run_folder.resolve({"out": str(tmp_path), "resume": True})
    assert (request.hosts, request.batches) == ((), (3,))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("../outside", tarfile.REGTYPE),
        ("run/../../outside", tarfile.REGTYPE),
        ("{folder}/outside", tarfile.REGTYPE),
        ("link", tarfile.SYMTYPE),
        ("link", tarfile.LNKTYPE),
        ("pipe", tarfile.FIFOTYPE),
    ],
)
def test_a_fetched_archive_cannot_write_outside_its_folder(tmp_path, name, kind):
    member, stream = tarfile.TarInfo(name.format(folder=tmp_path)), io.BytesIO()
    member.type, member.linkname = kind, str(tmp_path)
    with tarfile.open(fileobj=stream, mode="w") as tar:
        tar.addfile(member)
    with pytest.raises(InferBenchError, match="not a plain file within"):
        archive.unpack(io.BytesIO(stream.getvalue()), tmp_path / "inside")
    assert not list(tmp_path.iterdir())


def test_an_engine_with_a_sidecar_file_is_known_as_the_runs_own(tmp_path):
    files = {"model.bin": "1", f"{SIDECAR_PREFIX}layers.json": "2"}
    for name, listed in {"ours": files, "other": {"model.bin": "3"}, "damaged": []}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / MANIFEST_FILE).write_text(json.dumps({"files": listed}))
    run, measured = Run.create(tmp_path / "run", {}, runs.MACHINE), Artifact(tmp_path, {}, files, 0)
    run.append(replace(runs.check(runs.cell("ort")), artifact_hash=measured.hash))
    assert list(host_run._engines_of(run, tmp_path)) == ["ours"]


def test_an_archive_that_is_cut_off_is_noticed(tmp_path):
    stream = io.BytesIO()
    archive.pack(stream, {"file": bytes(5000)}, lambda sent: None)
    with pytest.raises(EOFError):
        archive.unpack(io.BytesIO(stream.getvalue()[:2000]), tmp_path)


@pytest.fixture
def fleet(host, cli, bundle):
    """Three names for our one server, whose folder they share. The link to `lost` can be cut."""
    ssh = Path(cli.env["PATH"].partition(os.pathsep)[0]) / "ssh"
    cut = f'case " $* " in *" lost "*) [ ! -e {cli.folder}/cut ] || exit 255 ;; esac\n'
    ssh.write_text(ssh.read_text().replace("exec", f"{cut}exec"))
    return ("sweep", "--host=one,lost,two", *host[1:], f"--bundle={bundle}", *CELL, "--blocks=1")


def test_a_lost_host_costs_its_own_run_alone(cli, fleet):
    (cli.folder / "cut").touch()
    first = cli(*fleet, "--out=all")
    assert first.status == 1 and "cannot reach lost" in first.err
    assert first.out.count("From all/") == 2
    assert (cli.folder / "all/report.html").exists()
    kept = (cli.folder / "all/one/records.jsonl").read_bytes()

    (cli.folder / "cut").unlink()
    advised = shlex.split(first.err.rpartition("again: infer-bench ")[2])
    assert cli(*advised).status == 0
    assert (cli.folder / "all/one/records.jsonl").read_bytes() == kept
    report = json.loads(cli("report", "all", "--format=json").out)
    assert [(row["run"], row["status"]) for row in report["cells"]] == [
        (f"all/{name}", "ok") for name in ("lost", "one", "two")
    ]


def test_all_hosts_are_started_before_any_is_waited_for_and_ctrl_c_stops_all(cli, fleet, there):
    with cli.start(*fleet[:-1], "--blocks=1000", "--out=all") as sweep:
        wait_until(lambda: len(list(there.glob("jobs/*/log"))) == 3 and blocks_on(there), sweep)
        sweep.terminate()  # acts as Ctrl-C, which a job in the background ignores
        err = sweep.communicate()[1]
    assert (sweep.returncode, err.count("stopping the sweep on")) == (130, 3)


def test_a_host_is_named_once(cli):
    assert "names a machine twice" in cli.refuses("sweep", "--host=a,b,A")
