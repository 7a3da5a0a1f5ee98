import pytest

from tests import graphs
from tests.conftest import Cli, rows_of

MODELS = ["a.onnx", "b.onnx", "c.onnx"]
FLAGS = ("--model", ",".join(MODELS), "--engine", "ort", "--fp32", "--batch", 1)


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("shards"))
    for name in MODELS:
        graphs.classifier(cli.folder / name)
    for part in (1, 2):
        cli.sweep(*FLAGS, "--shard", f"{part}/2")
    return cli


def test_shards_take_the_models_in_turn(sharded):
    models = [[row["model"] for row in rows_of(sharded.folder / run)] for run in ("run1", "run2")]
    assert models == [["a.onnx", "c.onnx"], ["b.onnx"]]


def test_report_joins_shards_into_one_answer(sharded):
    joined = sharded("report", "run1", "run2").out
    assert joined.count("For latency") == 1
    assert all(f"\n{name}, batch 1" in joined for name in MODELS)


@pytest.mark.parametrize(("shard", "message"), [("4/4", "is empty"), ("0/2", "from 1 to N")])
def test_a_shard_with_no_model_is_refused(sharded, shard, message):
    assert message in sharded.refuses("sweep", *FLAGS, "--shard", shard)
