"""`doctor --verify`, on the real CPU engines."""

import json
import os
import shutil
from dataclasses import replace

import pytest

from infer_bench.commands.doctor import rules, vendor_time
from infer_bench.commands.doctor.bug_report import Redactor
from infer_bench.commands.doctor.finding import Finding, Outcome, Verification
from infer_bench.core.cell import Cell, Status
from infer_bench.core.evidence import Evidence
from infer_bench.core.precision import Precision
from infer_bench.core.records import SystemLoad, Turn
from infer_bench.core.row import Row
from infer_bench.system.machine import describe
from tests import graphs
from tests.conftest import ROOT, Cli

MACHINE = replace(describe(), cpu_features=("sse2", "avx2"), emulated=False)
OPENVINO_FAULT = """
import getpass, os, platform
who = f"{getpass.getuser()} on {platform.node()}"
raise ImportError(f"no licence for {who} in {os.getcwd()}: see {__file__}")
"""


def with_site(cli, code, *more_paths):
    """An environment in which every Python starts by running `code`."""
    site = cli.folder / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": os.pathsep.join(map(str, [site, *more_paths]))}


def without(*modules):
    return f"import sys\nsys.modules.update(dict.fromkeys({modules!r}))\n"


def by_check(report, engine):
    return {each["check"]: each for each in report["findings"] if each["engine"] == engine}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("sound"))
    env = with_site(cli, without("torch"))
    done = cli(
        "doctor", "--verify", "--engine", "openvino", "--device", "cpu", "--budget=1h", env=env
    )
    (file,) = cli.folder.glob("infer-bench-verify-*.json")
    return cli, done, json.loads(file.read_text())


def test_every_path_of_a_sound_engine_passes_without_pytorch(sound):
    _, done, report = sound
    found = by_check(report, "openvino")
    for check in ("fp32", "int8", "concurrency", "profiler", "deployed"):
        assert found[check]["outcome"] == "ok", done.out
    assert {found["fp16"]["outcome"], found["bf16"]["outcome"]} <= {"ok", "fallback"}
    assert found["int8"]["data"]["row"]["ran_precision"] == "int8"
    assert found["concurrency"]["data"]["row"]["concurrency"] == 2


def test_our_time_is_set_beside_the_real_benchmark_app(sound):
    _, done, report = sound
    compared = by_check(report, "openvino")["benchmark_app"]
    assert len(compared["data"]["ours_ms"]) == len(compared["data"]["theirs_ms"]) == 8
    assert "our time is" in done.out
    # Which of these it is depends on the machine's noise.
    assert done.status == {"ok": 0, "fault": 1, "cannot tell": 3}[compared["outcome"]]


def test_it_leaves_one_file_and_no_cache(sound):
    cli, _, _ = sound
    assert len({each.name for each in cli.folder.iterdir()} - {"site", "tmp"}) == 1
    assert not list(cli.folder.glob("tmp/infer-bench-verify-*"))


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """On a board: a bundle, none of the desktop's packages, and names that are someone's own."""
    cli = Cli(tmp_path_factory.mktemp("Acme secret"))
    graphs.classifier(cli.folder / "skunkworks.onnx")
    assert cli("export", "--model", "skunkworks.onnx", "--fp32", "--bundle", "bundle").status == 0
    shutil.rmtree(cli.folder / "models")
    code = without("torch", "onnx", "PIL", "jinja2", "plotly", "sklearn", "skimage", "yaml")
    code += "import platform\nplatform.node = lambda: 'wintermute.example.org'\n"
    env = with_site(cli, code, ROOT / "tests" / "plugins") | {"LOGNAME": "hdorsett"}
    (cli.folder / "site" / "openvino.py").write_text(OPENVINO_FAULT)
    engines = ",".join(f"faulty:fault={f}:label={f}" for f in ("noise", "crash", "timer"))
    arguments = ("--bundle", "bundle", "--engine", f"{engines},openvino", "--out", "report.json")
    done = cli("doctor", "--verify", *arguments, "--budget=1h", env=env)
    return cli, env, done, (cli.folder / "report.json").read_text()


@pytest.mark.parametrize(
    ("engine", "check", "cause"),
    [
        ("noise", "fp32", "wrong: "),
        ("crash", "fp32", "crashed"),
        ("timer", "device timer", "cuEventElapsedTime failed"),
        ("openvino", "install", "cannot be imported"),
    ],
)
def test_a_planted_fault_fails_it(faulty, engine, check, cause):
    _, _, done, text = faulty
    found = by_check(json.loads(text), engine)[check]
    assert (done.status, found["outcome"]) == (1, "fault")
    assert cause in found["text"]
    assert f"{engine} on cpu ({check}" in " ".join(done.out.partition("Do not trust")[2].split())


def test_a_board_verifies_from_a_bundle_and_names_what_that_lacks(faulty):
    found = by_check(json.loads(faulty[3]), "timer")
    assert found["fp32"]["outcome"] == found["deployed"]["outcome"] == "ok"
    assert found["int8"]["outcome"] == "not here"
    assert "Export it again" in found["int8"]["text"]


def test_the_file_holds_no_path_user_host_or_model_name(faulty):
    _, _, done, text = faulty
    assert "hdorsett" in done.out and "wintermute" in done.out  # so they were really planted
    for private in ("hdorsett", "wintermute", "example.org", "Acme", "secret", "skunkworks"):
        assert private not in text
    assert str(ROOT) not in text
    assert "no licence for <user> on <host>" in text


def test_with_no_exporter_and_no_bundle_it_says_how_to_make_one(faulty):
    cli, env, _, _ = faulty
    assert "export --model lenet5 --bundle" in cli.refuses("doctor", "--verify", env=env)


def test_what_the_budget_leaves_out_is_named_and_is_no_pass(cli):
    done = cli("doctor", "--verify", "--engine", "ort", "--budget", "0.001", "--json")
    report = json.loads(done.out)
    assert (done.status, report["verdict"]) == (3, "incomplete")
    outcomes = {check: each["outcome"] for check, each in by_check(report, "ort").items()}
    assert outcomes == dict.fromkeys(("fp32", "fp16", "int8"), "not reached")


def test_bad_flags_are_refused_before_the_work(cli):
    (cli.folder / "mine.json").write_text("kept")
    assert "exists already" in cli.refuses("doctor", "--verify", "--out", "mine.json")
    assert (cli.folder / "mine.json").read_text() == "kept"
    assert "cannot write" in cli.refuses("doctor", "--verify", "--out", "nowhere/report.json")
    assert "is not a bundle" in cli.refuses("doctor", "--verify", "--bundle", ".")
    assert "is for --verify" in cli.refuses("doctor", "--budget", "1m")


@pytest.mark.parametrize(
    ("ours_ms", "theirs_ms", "outcome"),
    [
        ([2.0, 2.1, 2.05, 1.98], 2.0, "ok"),
        ([2.6, 2.7, 2.65, 2.62], 2.0, "fault"),
        ([1.0, 1.02, 0.99, 1.01], 2.0, "fault"),  # as a missing synchronisation would give
        ([1.5, 2.6, 1.7, 2.4], 2.0, "cannot tell"),
        ([0.050, 0.051, 0.050, 0.051], 0.04, "ok"),  # 25% more, but only 10 microseconds
    ],
)
def test_the_whole_interval_must_lie_on_one_side_of_the_tolerance(ours_ms, theirs_ms, outcome):
    assert rules.of_paired_times(ours_ms, [theirs_ms] * 4).outcome == outcome
    assert rules.of_paired_times(ours_ms, [theirs_ms] * 4, "it was busy").outcome == "cannot tell"


def test_times_are_doubted_on_a_busy_or_emulated_machine():
    turns = [Turn([1], wall_ns=100, cpu_ns=50, waited_ns=50)] * 4
    quiet = SystemLoad(wall_s=1)
    assert vendor_time.doubt_about(MACHINE, quiet, turns) is None
    assert "busy" in vendor_time.doubt_about(MACHINE, replace(quiet, others_cpu_s=1), turns)
    assert "GPU" in vendor_time.doubt_about(MACHINE, replace(quiet, gpu_processes=1), turns)
    assert "emulated" in vendor_time.doubt_about(replace(MACHINE, emulated=True), quiet, turns)


@pytest.mark.parametrize(
    ("device", "precision", "ran_on", "cause", "outcome"),
    [
        ("cpu", "fp16", "cpu", None, "fallback"),
        ("cuda", "tf32", "cuda", "it takes the fastest kernel", "fallback"),
        ("cuda", "fp32", "cpu", "the provider failed to load", "fault"),
        ("cuda", "int8", "cuda", None, "cannot tell"),
        ("cpu", "int8", "cpu", None, "cannot tell"),
    ],
)
def test_only_an_explained_fallback_passes(device, precision, ran_on, cause, outcome):
    row = Row.of(Cell("model", "engine", device, Precision(precision), 1, 1))
    row.status, row.ran_on = Status.FALLBACK, ran_on
    assert rules.of_a_cell(row, Evidence(device, (), cause=cause), MACHINE).outcome == outcome


def test_impossible_readings_are_faults():
    assert rules.of_the_device_timer([0.8, 9.0], call_ms=1.0).outcome == "ok"
    assert rules.of_the_device_timer([800, 900], call_ms=1.0).outcome == "fault"
    assert rules.of_the_sensors({"watts": 7.5, "temperature_c": 48}).outcome == "ok"
    assert rules.of_the_sensors({"watts": 7500, "temperature_c": 48}).outcome == "fault"
    assert rules.of_the_sensors({}).outcome == "not here"


@pytest.mark.parametrize(
    ("outcomes", "status"),
    [
        (["ok", "fallback", "not here"], 0),
        (["ok", "cannot tell", "fault"], 1),
        (["ok", "not reached"], 3),
        (["not here"], 3),
    ],
)
def test_the_exit_status(outcomes, status):
    findings = [Finding("ort", "cpu", "fp32", Outcome(each), "", {}) for each in outcomes]
    assert Verification(MACHINE, [], findings, 1).exit_status == status


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("Load model from /mnt/client/net.onnx failed", "Load model from <path> failed"),
        ("No such file: '/mnt/Big Client/my net.onnx'", "No such file: '<path>'"),
        ("in /mnt/Big Client Ltd/net.onnx: bad", "in <path>: bad"),
        (r"at C:\Users\Jo Bloggs\net.onnx, line 3", "at <path>, line 3"),
        ("python=envs/client/bin/python", "python=<path>"),
        ("see ~/client/x and ../client/y", "see <path>"),
        ('File "/opt/client/lib/site-packages/torch/nn.py"', 'File "<path>/torch/nn.py"'),
        ("GPU-8f6c1a2e-0b1d-4c3e-9a7f-123456789abc", "GPU-<uuid>"),
        (
            "/usr/lib/libnvinfer.so.10: Q/DQ, 3 items/s",
            "/usr/lib/libnvinfer.so.10: Q/DQ, 3 items/s",
        ),
        ("/library/client/x", "<path>"),
    ],
)
def test_paths_are_taken_out_of_a_runtimes_message(text, redacted):
    assert Redactor(["envs/client/bin/python"]).text(text) == redacted
