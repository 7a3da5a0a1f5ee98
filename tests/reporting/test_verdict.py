"""The verdict in the cases that each rule is for, the floors, and the next command."""

import shlex
import signal

import numpy as np
import pytest

from infer_bench import UsageError
from infer_bench.analysis.constraints import accuracy_shortfall, floors_as_losses
from infer_bench.analysis.pairing import Pairs
from infer_bench.cli import main
from infer_bench.commands.report import runs as stored
from infer_bench.commands.sweep import sweep_file
from infer_bench.commands.tune import report as tune_report
from infer_bench.config.objective import parse_goal
from infer_bench.config.request import normalise
from infer_bench.core import figures
from infer_bench.core.records import Metric, Quota, Tuning
from infer_bench.reporting import decision, markdown, next_step, outcome, terminal
from tests import graphs, runs
from tests.conftest import rows_of
from tests.verdict_runs import GUESSED, judge, made, write

PLAIN = [made("a fp32", 10), made("a int8", 5, lost=45, gained=7)]
SOUND = [made("a fp32", 10), made("a int8", 5, lost=12, gained=10)]
THREE = [
    made("a fp32", 1, "small.onnx", right=0.65),
    made("a fp32", 4, "medium.onnx", right=0.93),
    made("a fp32", 20, "large.onnx", right=0.97),
]


def printed(*results):
    return " ".join(terminal.render(outcome.sections(results)).split())


def chosen(result):
    return [row.rival_name for row in result.rows if row.chosen]


def overall(*results):
    return [row.model for result in results for row in result.rows if row.chosen_overall]


def next_command(result, **given):
    (step,) = next_step.section([result], given).parts
    return shlex.split(step.command)[1:]


def test_the_cost_in_accuracy_stands_beside_the_speed(tmp_path):
    text = printed(judge(write(tmp_path, PLAIN), max_top1_drop="6pt"))
    assert "76.2% against the reference's 80.0%, a change of -3.8 pt (-5.3 to -2.5)" in text
    assert "76.2 (-3.8: -5.3,-2.5)" in text


@pytest.mark.parametrize(
    ("blocks", "noise", "int8_ms"), [(5, 0.5, 6), (1, 0.002, 5)], ids=["wide", "one block"]
)
def test_an_unsure_speedup_is_given_and_called_so(tmp_path, blocks, noise, int8_ms):
    result = judge(write(tmp_path, [made("a fp32", 10), made("a int8", int8_ms)], blocks, noise))
    wanted = f"Its speed-up over a fp32 is unsure: {figures.ratio(result.rows[1].over_baseline)}."
    assert wanted in printed(result) and wanted in markdown.render([result])


def test_a_cell_that_is_slower_than_the_baseline_says_by_how_much(tmp_path):
    cells = [made("a int8", 5, lost=45), made("a fp32", 10)]
    assert "0.50× (0.50 to 0.50) as fast as a int8" in printed(judge(write(tmp_path, cells)))


@pytest.mark.parametrize("limits", [{}, {"max_p50_ms": 100}])
def test_where_no_cell_is_sound_the_verdict_gives_each_reason(tmp_path, limits):
    cells = [made("a fp32", 10, snr_db=-5, lost=700), made("a int8", 5, ran="fp32")]
    result = judge(write(tmp_path, cells), **limits)
    [(_, said)] = decision.statements([result])
    assert said.text == "net.onnx: no cell qualifies."
    assert said.details == [
        f"a fp32 (batch 1, 2 threads): wrong: {result.rows[0].reason}.",
        f"a int8 (batch 1, 2 threads): fallback: {result.rows[1].reason}.",
    ]


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ({"min_top1": "90%"}, "under the floor of 90%"),
        ({"min_top1": "76%"}, "too unsure for the floor of 76%"),
        ({"min_agreement": 0.99}, "under the floor of 0.99"),
        ({"min_metric": 0.5}, "under the floor of 0.5"),
        ({"max_top1_drop": "1pt"}, "past the limit of -1 pt"),
        ({"max_memory_mb": 49.9}, "50 MB, past the limit of 49.9 MB"),
    ],
)
def test_a_cell_falls_under_a_floor_and_goes_past_a_limit(tmp_path, limit, words):
    metric = Metric(0.31, 0.33, -0.03, -0.01, "map", 99)
    run = write(tmp_path, [made("a int8", 5, lost=45, gained=7, metric=metric)])
    assert words in judge(run, **limit).rows[0].ruled_out


def test_without_labels_the_cost_is_the_agreement_and_the_cell_may_still_ship(tmp_path):
    text = printed(judge(write(tmp_path, SOUND, labelled=False)))
    assert "ship a int8" in text and "agreement with the reference is 0.978" in text


@pytest.mark.parametrize(
    ("lacking", "flag"),
    [
        ({"checked_on": "sample photos"}, "data"),
        ({"calibrated_on": "sample photos"}, "calib"),
        ({"weights": "untrained"}, "weights"),
    ],
)
def test_without_something_of_the_users_it_names_the_fastest_and_asks(tmp_path, lacking, flag):
    result = judge(write(tmp_path, SOUND, **lacking))
    assert (chosen(result), result.succeeded) == (["a int8"], True)
    assert result.rows[1].fit_to_ship is False and "ship" not in printed(result)
    assert next_command(result)[-1].startswith(f"--{flag}=YOUR_")


def test_anothers_int8_is_named_by_its_label_and_needs_no_calibration_of_ours(tmp_path):
    cells = [made("a fp32", 10), made("a int8", 5, variant="theirs")]
    result = judge(write(tmp_path, cells, calibrated_on="made-up inputs"))
    assert "ship a int8 of theirs" in printed(result)


@pytest.mark.parametrize(("data", "named"), [("photos", True), ("arrays.npz", False)])
def test_assumed_preprocessing_is_named_beside_the_references_score(tmp_path, data, named):
    result = judge(runs.as_format_1(write(tmp_path, PLAIN, request={"data": data}, **GUESSED)))
    for text in (printed(result), markdown.render([result])):
        assert (
            "80.0% is with assumed preprocessing: the resizing (centre crop 0.875)" in text
        ) is named


@pytest.mark.parametrize(
    ("int8_ms", "noise", "wanted"),
    [(9.9, 0.03, "a fp32"), (9.5, 0.001, "a int8"), (6, 0.5, "a int8")],
    ids=["tied", "told apart", "undecided but far ahead"],
)
def test_exact_answers_win_only_a_close_tie(tmp_path, int8_ms, noise, wanted):
    cells = [made("a fp32", 10), made("a int8", int8_ms, snr_db=13)]
    assert chosen(judge(write(tmp_path, cells, noise=noise))) == [wanted]


def test_of_two_tied_int8_cells_the_one_that_agrees_more_wins(tmp_path):
    cells = [made("a int8", 9.8, lost=83, snr_db=25), made("b int8", 10, lost=42, snr_db=20)]
    assert chosen(judge(write(tmp_path, cells, noise=0.03), min_agreement=0.8)) == ["b int8"]


def test_between_two_exact_cells_speed_decides(tmp_path):
    cells = [made("a fp32", 10, snr_db=140), made("b fp32", 9.5, snr_db=120)]
    result = judge(write(tmp_path, cells, blocks=2, noise=0.01))
    assert (chosen(result), result.rows[0].tied_with_chosen) == (["b fp32"], True)


@pytest.mark.parametrize(
    "limit", [{"max_metric_drop": 0.01}, {"min_agreement": 1}, {"max_top1_drop": "0pt"}]
)
def test_fp32_at_134_db_keeps_a_limit_that_its_interval_would_not(tmp_path, limit):
    metric = Metric(0.33, 0.33, -0.03, 0.03, "map", 40)
    cells = [made("a fp32", 10, snr_db=134, items=40, metric=metric)]
    assert judge(write(tmp_path, cells), **limit).succeeded


def test_a_high_snr_does_not_excuse_answers_that_changed(tmp_path):
    cells = [made("a int8", 5, snr_db=100, lost=50)]
    assert not judge(write(tmp_path, cells), max_top1_drop="1pt").succeeded


@pytest.mark.parametrize("limit", [{"min_agreement": 0.9}, {"max_top1_drop": "1pt"}])
def test_a_quantised_file_keeps_no_limit_against_itself(tmp_path, limit):
    cells = [made("a int8", 5, "it's q.onnx", snr_db=200, right=0.63)]
    result = judge(write(tmp_path, cells, stored_precision="int8"), **limit)
    assert not result.succeeded and "cannot be checked" in result.rows[0].ruled_out
    assert "--variant=mine=it's q.onnx" in next_command(result)
    assert "--variant=mine=" in markdown.render([result])


def test_a_floor_needs_no_original(tmp_path):
    run = write(tmp_path, [made("a int8", 5, snr_db=200, right=0.63)], stored_precision="int8")
    assert [judge(run, min_top1=floor).succeeded for floor in ("50%", "90%")] == [True, False]


@pytest.mark.parametrize(
    ("rival", "wanted"),
    [
        (made("b int8", 20), ["b int8"]),
        (made("b int8", 6, ran="fp32"), []),
        (made("b int8", 20, ran="fp32"), ["a int8"]),
    ],
    ids=["known", "a faster fallback", "a slower fallback"],
)
def test_a_cell_of_unknown_precision_is_chosen_only_as_a_last_resort(tmp_path, rival, wanted):
    assert chosen(judge(write(tmp_path, [made("a int8", 10, ran="unknown"), rival]))) == wanted


def test_tune_gives_the_speedup_that_its_table_does(tmp_path):
    run = write(tmp_path, PLAIN, noise=0.1, command="tune")
    run.append(Tuning(PLAIN[1].cell.id, PLAIN[0].cell.id, 2, 2, 1.0))
    result = judge(run)
    said = tune_report.section(result, {"model": ["net.onnx"]}).parts[0].text
    assert figures.ratio(result.rows[1].over_baseline) in said


def test_cells_that_shared_rounds_pair_by_round_across_batch_sizes(tmp_path):
    run = write(tmp_path, [made("a fp32", 10), made("a fp32", 20, batch=8)], command="explain")
    one, eight = judge(run).rows
    one.log_costs = {}  # which pairing by block would need
    assert Pairs(run).speedup(one, eight).value == pytest.approx(2, rel=0.01)


def test_the_heading_names_the_references_file(tmp_path):
    assert "1000 items against net.onnx" in printed(judge(write(tmp_path, PLAIN)))


@pytest.mark.parametrize(
    ("floor", "wanted"),
    [("60%", ["small.onnx"]), ("90%", ["medium.onnx"]), ("0.92", ["large.onnx"]), ("99%", [])],
)
def test_a_floor_picks_the_fastest_model_whose_interval_keeps_it(tmp_path, floor, wanted):
    result = judge(write(tmp_path, THREE), min_top1=floor)
    assert (overall(result), result.succeeded) == (wanted, bool(wanted))


def test_of_two_models_that_tie_the_more_accurate_is_chosen(tmp_path):
    cells = [made("a fp32", 9.8, "x.onnx", right=0.9), made("a fp32", 10, "y.onnx", right=0.95)]
    assert overall(judge(write(tmp_path, cells, noise=0.03), min_top1="80%")) == ["y.onnx"]


def test_a_floor_on_a_metric_chooses_likewise(tmp_path):
    def scoring(model, ms, value):
        return made("a fp32", ms, model, metric=Metric(value, value, -0.01, 0.01, "map", 99))

    cells = [scoring("x.onnx", 1, 0.2), scoring("y.onnx", 2, 0.305), scoring("z.onnx", 3, 0.4)]
    assert overall(judge(write(tmp_path, cells), min_metric=0.3)) == ["y.onnx"]


@pytest.mark.parametrize(("floor", "holds"), [(0.29, True), (0.305, False)])
def test_a_floor_on_a_metric_allows_for_the_doubt_in_its_change(tmp_path, floor, holds):
    cells = [made("a int8", 1, metric=Metric(0.31, 0.33, -0.03, -0.01, "map", 99))]
    assert judge(write(tmp_path, cells), min_metric=floor).succeeded is holds


def test_a_floor_cannot_be_kept_without_labels(tmp_path):
    result = judge(write(tmp_path, THREE, labelled=False), min_top1="10%")
    assert (overall(result), result.succeeded) == ([], False)


@pytest.mark.parametrize(
    ("data", "wanted"), [("aaa", ["medium.onnx"]), ("aab", ["medium.onnx", "large.onnx"])]
)
def test_runs_get_one_choice_if_they_had_the_same_data(tmp_path, data, wanted):
    folders = [
        write(tmp_path / each.cell.model, [each], request={"data": name}).folder
        for each, name in zip(THREE, data, strict=True)
    ]
    found = stored.read_all(folders, tmp_path, {"min-top1": "90%"})
    assert (overall(*found), stored.all_succeeded(found)) == (wanted, True)


def test_a_rescue_aims_at_the_loss_that_a_floor_leaves_room_for(tmp_path):
    int8 = judge(write(tmp_path, PLAIN)).rows[1]
    reachable, too_high = (parse_goal({"min-top1": floor}) for floor in ("76%", "85%"))
    assert accuracy_shortfall(int8, reachable) and not accuracy_shortfall(int8, too_high)
    # Wilson's interval on 800 of 1000 begins at 0.7741.
    assert floors_as_losses(int8, reachable).max_top1_drop == pytest.approx(0.0141, abs=1e-4)


@pytest.mark.parametrize("text", ["90", "101%", "-1%", "90pt"])
def test_a_floor_on_top1_is_a_share(text):
    with pytest.raises(UsageError, match="such as 90%"):
        parse_goal({"min-top1": text})


def test_a_goals_flags_give_that_goal():
    goal = parse_goal({"min-top1": "0.905", "min-metric": "-2e-7", "max-top1-drop": "0.5pt"})
    assert vars(parse_goal(goal.flags)) == pytest.approx(vars(goal))


def test_a_sweep_file_and_python_take_a_floor_as_a_number(tmp_path):
    file = tmp_path / "sweep.toml"
    file.write_text("min-top1 = 0.9\nmin-metric = 0.3\n")
    for given in (sweep_file.read(file, {}), normalise({"min-top1": 0.9, "min-metric": 0.3})):
        goal = parse_goal(given)
        assert (goal.min_top1, goal.min_metric) == (0.9, 0.3)


def test_a_floor_without_data_is_refused_before_any_work(in_folder, monkeypatch, capsys):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    assert main(["sweep", "--min-top1", "90%"]) == 2
    assert "--data" in capsys.readouterr().err


def test_an_unfinished_run_is_to_be_resumed(tmp_path):
    run = write(tmp_path, PLAIN)
    run.append(Quota({PLAIN[0].cell.group: 9}))
    assert next_command(judge(run)) == ["sweep", f"--out={tmp_path}", "--resume"]


def test_a_model_that_is_merely_too_slow_is_to_be_tuned(tmp_path):
    words = next_command(judge(write(tmp_path, PLAIN), max_p50_ms=4), workdir="w")
    assert words[0] == "tune" and {"--max-p50-ms=4", "--workdir=w"} <= set(words)


def test_the_printed_commands_lead_from_a_bare_sweep_to_a_deployment(cli):
    def last_command(finished):
        assert finished.status == 0, finished.err
        line = [line for line in finished.out.splitlines() if "  infer-bench " in line][-1]
        return shlex.split(line.replace("YOUR_DATA", data))[1:]

    model = graphs.classifier(cli.folder / "my net's.onnx").name
    data = "inputs.npy"
    np.save(cli.folder / data, graphs.varied_inputs(40))
    flags = ("--engine", "ort", "--fp32", "--batch", 1, "--threads", 1, "--blocks", 1)
    bare = cli("sweep", "--model", model, *flags, "--workdir", "w d", "--out", "bare")
    assert [row["fit_to_ship"] for row in rows_of(cli.folder / "bare")] == [False]
    early = cli("report", "bare", "--workdir", "w d", "--deploy", "shipped")
    assert (early.status, "not fit to ship" in early.out) == (0, True)
    deployed = cli(*last_command(cli(*last_command(bare))))
    assert (deployed.status, "not fit to ship" in deployed.out) == (0, False)
    assert (cli.folder / "shipped-2/run.py").is_file()
