import dataclasses
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_bench import UsageError
from infer_bench.commands.sweep import sweep_file
from infer_bench.config.flags import FLAGS
from infer_bench.config.request import normalise
from infer_bench.core.manifest import Preprocess
from infer_bench.harness.request import parse


def request(**flags):
    return parse(normalise(flags))


def test_models_take_any_case_but_files_keep_theirs():
    typed = request(model=["ResNet18, LENET5", "Nets/My.ONNX"])
    assert [m.name for m in typed.models] == ["resnet18", "lenet5", "Nets/My.ONNX"]


def test_a_data_yaml_in_capitals_lets_a_function_say_how_it_resizes():
    typed = request(data="DATA.YAML", preprocess="own:prepare", resize="letterbox")
    assert typed.preprocess == {"resize": "letterbox"}


def test_engines_take_any_case_or_alias_and_count_once():
    typed = request(engine="PyTorch:MKLDNN=Off,onnxruntime:label=Again,OV,ov")
    assert [str(e) for e in typed.engines] == ["torch:mkldnn=off", "Again", "openvino"]


def test_precisions_come_from_the_list_its_aliases_and_the_switches():
    assert request(precision="FP32,half", int8=True).precisions == ("fp32", "fp16", "int8")


def test_a_list_may_mix_numbers_and_text():
    assert request(batch=[1, "8,1"]).batches == (1, 8)


def test_a_python_path_may_hold_a_colon():
    (engine,) = request(engine=r"ort:python=C:\env\python.exe:label=old").engines
    assert (engine.python, engine.label) == (r"C:\env\python.exe", "old")


def test_a_mean_in_pixel_values_sets_the_scale():
    assert request(mean="123.7,116.3,103.5").preprocess["scale"] == 255
    assert "scale" not in request(mean=0.5).preprocess


def test_every_flag_with_a_reader_names_a_field_of_the_request():
    """One that named none would be taken, and then have no effect."""
    usual = request()
    parts = (usual, usual.data, usual.scoring, usual.traffic, usual.goal, Preprocess)
    known = {field.name for part in parts for field in dataclasses.fields(part)}
    unread = [name for name, flag in FLAGS.items() if flag.reader and flag.field not in known]
    assert unread == ["scenario"]  # it sets Traffic.server


def test_flags_are_read_into_the_fields_that_they_name():
    typed = request(timeout="9", budget="2m", rate="30fps", **{"max-top1-drop": "1pt"})
    assert (typed.timeout_s, typed.budget_s, typed.traffic.rates) == (9, 120, (30,))
    assert (typed.goal.max_top1_drop, typed.batches, typed.blocks) == (0.01, (1,), None)


def test_help_is_the_docstring_unless_the_flag_has_its_own():
    assert FLAGS["weights"].help == "a checkpoint for the model; no code in it is run"
    assert FLAGS["engine"].help.startswith("any that `infer-bench doctor` lists (default: torch")
    assert FLAGS["labels"].help.startswith("a CSV of file names and labels")


@given(
    st.sampled_from(sorted(FLAGS)),
    st.text("01x,:=/.-eEinfaort² ", max_size=12) | st.integers() | st.floats() | st.booleans(),
)
def test_any_value_is_taken_or_refused_by_name(flag, value):
    try:
        assert request(**{flag: value}).models
    except UsageError as error:
        assert flag in str(error) or "option" in str(error)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--max-metric-drop 0.1", "--metric"),
        ("--scenario server", "--max-p99-ms"),
        ("--cpus 99999", "may use CPUs"),
        ("--model resnet19", "Did you mean 'resnet18'"),
        ("--engine onxruntime", "unknown engine"),
        ("--engine torch:mkldnn=maybe", "on|off"),
        ("--engine ort:label=a,torch:label=a", "two engines"),
        ("--engine ort:python=nowhere/python", "no such program"),
        ("--precision int4", "unknown precision"),
        ("--device tpu", "unknown device"),
        ("--batch 0", "--batch 0: give a whole number"),
        ("--batch 1000000", "up to 65,536"),
        ("--shape 3x99999x99999", "limit"),
        ("--model all --batch " + ",".join(map(str, range(1, 200))), "the limit is 10,000"),
        ("--data missing", "no such file or folder"),
        ("--data empty", "holds no images"),
        ("--model missing.onnx", "does not exist"),
        ("--model notes.txt", "not an ONNX file"),
        ("--model notes.onnx", "not an ONNX model"),
        ("--model best.pth", "--weights best.pth"),
        ("--resume", "needs --out"),
        ("--out empty/.. --model lenet5", "neither a run nor an empty folder"),
        ("--bogus", "unrecognized"),
    ],
)
def test_bad_input_gets_one_message_before_any_work(cli, arguments, words):
    (cli.folder / "empty").mkdir()
    (cli.folder / "notes.onnx").write_text("not a model")
    assert words in cli.refuses("sweep", *arguments.split())
    assert not (cli.folder / "models").exists()
    assert not list(cli.folder.glob("runs/*"))


def test_help_and_usage_errors_import_nothing_heavy():
    code = (
        "import sys; from infer_bench.cli import main; main(['sweep', '--batch', '0']);"
        "print({'numpy', 'scipy', 'torch', 'onnx', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


CLEAN = 'model = "resnet18"\nprecision = ["fp32", "int8"]\nbatch = [1, 8]\n'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "# Overnight\n[Sweep]\n" + CLEAN.upper(),
        "model = ['resnet18']\nfp32 = true\nint8 = true\nfp16 = false\nbatch = '1, 8'",
    ],
)
def test_a_sweep_file_says_what_flags_say(tmp_path, text):
    (tmp_path / "a.toml").write_bytes(text.encode())
    from_flags = request(model="resnet18", precision="fp32,int8", batch="1,8")
    assert parse(sweep_file.read(tmp_path / "a.toml", {})) == from_flags


def test_flags_override_the_file(tmp_path):
    file = tmp_path / "a.toml"
    file.write_text('calib = "c"\nprecision = "fp32"')
    merged = parse(sweep_file.read(file, normalise({"int8": True, "calib": "mine"})))
    assert (merged.precisions, str(merged.data.calib)) == (("int8",), "mine")


def test_paths_in_a_sweep_file_are_relative_to_it(tmp_path):
    file = tmp_path / "a.toml"
    file.write_text('model = "a.onnx"\ndata = "photos"\nmetric = "own.py:score"')
    merged = parse(sweep_file.read(file, {}))
    assert merged.models[0].target == str(tmp_path / "a.onnx")
    assert (merged.data.data, merged.scoring.metric) == (
        tmp_path / "photos",
        f"{tmp_path}/own.py:score",
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'precison = "int8"', "Did you mean 'precision'"),
        (b"batch = 0", "a.toml: --batch 0"),
        (b"batch = 1\nBatch = 2", "set twice"),
        (b"model = resnet18", "line 1"),
        ("model = “resnet18”".encode(), "curly"),
        (rb'data = "C:\photos"', "single quotes"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"", "no settings"),
    ],
)
def test_a_faulty_sweep_file_is_named_with_its_cause(tmp_path, content, words):
    (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(UsageError, match=words):
        sweep_file.read(tmp_path / "a.toml", {})
