"""What must hold of every verdict, over seeded runs, in each form that shows one."""

import html
import re
from unittest import mock

import pytest

from infer_bench.analysis.pairing import Pairs
from infer_bench.core import figures
from infer_bench.reporting import decision, markdown, outcome, page, phrases, terminal
from infer_bench.reporting.phrases import cell_name
from tests import verdict_runs

NUMBER = r"[-+]?\d+\.?\d*"


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    with mock.patch("os.fsync"):  # which would take most of the time
        return [verdict_runs.drawn(folder / str(seed), seed) for seed in range(120)]


@pytest.fixture(scope="module")
def chosen(drawn):
    """Each choice that has a cell, with its run and its statement."""
    return [
        (result, choice, decision.statement(choice))
        for result in drawn
        for choice in result.choices
        if choice.best
    ]


def printed(result):
    return " ".join(terminal.render(outcome.sections([result])).split())


def qualifying(choice):
    return [row for row in choice.rows if row.is_ok and not row.ruled_out]


def test_the_runs_hold_every_case_that_the_rules_are_about(drawn):
    rows = [row for result in drawn for row in result.rows]
    cases = {
        "passed over": lambda row: row.passed_over,
        "undecided": lambda row: phrases.standing(row) == "undecided",
        "tied": lambda row: phrases.standing(row) == "tied",
        "unknown": lambda row: row.evidence == "unknown",
        "fastest": lambda row: row.verdict == "fastest",
        "outranked": lambda row: row.outranked and row.chosen,
    }
    assert [name for name, holds in cases.items() if sum(map(holds, rows)) < 5] == []


def test_the_verdict_gives_the_accuracy_and_its_cost(chosen):
    for _, choice, said in chosen:
        best = choice.best
        assert f"top-1 is {best.top1:.1%}" in said.text
        if not best.exact:
            assert f"reference's {best.top1_ref:.1%}" in said.text
            shown = re.search(rf"of ({NUMBER}) pt \(({NUMBER}) to ({NUMBER})\)", said.text).groups()
            wanted = (best.top1 - best.top1_ref, best.top1_delta_lo, best.top1_delta_hi)
            assert [float(x) / 100 for x in shown] == pytest.approx(wanted, abs=0.00051)


def test_it_says_ship_only_on_the_users_data(chosen):
    for result, choice, said in chosen:
        yours = result.run.models[choice.best.cell.model_key].evaluation.origin == "user"
        assert choice.best.fit_to_ship is yours
        assert (": ship " in said.text, ": fastest " in said.text) == (yours, not yours)
        assert yours or "--data" in said.details[0]


def test_speed_is_given_up_only_within_a_tenth_and_only_for_closer_answers(chosen):
    for result, choice, _ in chosen:
        pairs, best = Pairs(result.run, result.goal.objective), choice.best
        for fastest in (row for row in choice.rows if row.passed_over):
            assert pairs.lead(fastest, best).value <= 1.1 and fastest.tied_with_chosen
            assert (best.agreement, best.snr_db) > (fastest.agreement, fastest.snr_db)


def test_no_cell_as_fast_as_the_fastest_has_closer_answers_than_the_chosen(chosen):
    for result, choice, _ in chosen:
        pairs, best = Pairs(result.run, result.goal.objective), choice.best
        fastest = next((row for row in choice.rows if row.passed_over), best)
        for row in qualifying(choice):
            lead = pairs.lead(fastest, row)
            if lead.low <= 1 <= lead.high and lead.value <= 1.1:
                assert (best.agreement, best.snr_db) >= (row.agreement, row.snr_db)


def test_the_chosen_cell_qualifies_and_is_the_one_best_of_its_rivals(chosen):
    for _, choice, _ in chosen:
        rivals = [row for row in choice.rows if row.cell.group == choice.best.cell.group]
        assert [row for row in rivals if row.recommended] == [choice.best]
        assert choice.best in qualifying(choice)


def test_the_verdicts_speedup_is_the_tables_and_is_never_also_a_tie(chosen):
    for _, choice, said in chosen:
        if claim := re.search(r"([\d.]+)× \((\S+) to (\S+)\) as fast as (\w+ \w+)", said.text):
            in_table = phrases.figures(choice.best)["speed-up (95%)"]
            assert in_table == "{} ({}-{})".format(*claim.groups())
            level = [row for row in choice.tied if row.cell.group == choice.best.cell.group]
            assert claim[4] not in [row.rival_name for row in level]


def test_a_pair_has_the_same_estimate_in_either_order(chosen):
    for result, choice, _ in chosen:
        pairs = Pairs(result.run, result.goal.objective)
        for row in qualifying(choice):
            there, back = pairs.speedup(row, choice.best), pairs.speedup(choice.best, row)
            assert (there.value * back.value, there.low * back.high) == pytest.approx((1, 1))


def test_tied_is_said_only_of_a_narrow_interval_and_undecided_of_a_wide_one(chosen):
    for result, choice, said in chosen:
        pairs = Pairs(result.run, result.goal.objective)
        for row in (row for row in choice.tied if not row.passed_over):
            lead = pairs.lead(choice.best, row)
            narrow = lead.low >= 1 / 1.1 and lead.high <= 1.1
            (line,) = (line for line in said.details if cell_name(row) in line)
            assert (line.startswith("Tied"), "undecided" in line) == (narrow, not narrow)


def test_a_cell_within_90_db_keeps_every_limit_on_loss_and_drift(drawn):
    for result in (result for result in drawn if not result.goal.has_floor):
        exact = [row for row in result.rows if row.snr_db >= 90 and row.evidence != "unknown"]
        assert not any(row.ruled_out for row in exact)


def test_unknown_evidence_never_beats_known(chosen):
    for _, choice, _ in chosen:
        assert len({row.evidence == "unknown" for row in qualifying(choice)}) == 1


def test_every_change_lies_within_its_interval_and_has_one_sign(drawn):
    forms = (
        rf"({NUMBER}) pt \(({NUMBER}) to ({NUMBER})\)",
        rf"\(({NUMBER}): ({NUMBER}),({NUMBER})\)",
    )
    texts = [printed(result) for result in drawn]
    found = [each for text in texts for form in forms for each in re.findall(form, text)]
    assert len(found) > 300
    for change, low, high in found:
        assert float(low) <= float(change) <= float(high)
        assert not any(x.startswith("-") and float(x) == 0 for x in (change, low, high))


def test_no_margin_passes_100_percent(drawn):
    margins = [int(m) for result in drawn for m in re.findall(r"±(\d+)%", printed(result))]
    assert 60 < max(margins) <= 100


def test_a_floor_leaves_one_cell_to_ship_and_it_keeps_the_floor(drawn):
    for result in drawn:
        overall = [row for row in result.rows if row.chosen_overall]
        if not result.goal.has_floor:
            assert not overall
            continue
        assert len(overall) == result.succeeded == any(row.chosen for row in result.rows)
        assert len(re.findall(r": (ship|fastest) ", printed(result))) == len(overall)
        assert all(row.chosen and row.top1 >= result.goal.min_top1 for row in overall)


def test_the_terminal_and_markdown_give_the_same_verdict(drawn):
    for result in drawn:
        texts = printed(result), markdown.render([result]).replace("\\", "")
        for _, said in decision.statements([result]):
            for line in (said.text, *said.details):
                assert [line in text for text in texts] == [True, True]


def test_the_page_gives_it_too(drawn):
    result = next(r for r in drawn if any(row.outranked and row.chosen for row in r.rows))
    text = page.render([result])
    assert text.count('data-tone="ship">ship<') + text.count(">fastest</span>") == 1
    text = html.unescape(text)
    assert all(said.text in text for _, said in decision.statements([result]))


def test_a_speedup_shows_two_digits_and_no_more_that_are_far_finer_than_its_interval(drawn):
    for row in (row for result in drawn for row in result.rows if row.speedup_lo):
        value = figures.ratio_parts(row.over_baseline)[0]
        step = 10 ** -len(value.partition(".")[2])
        doubt = min((row.speedup_hi - row.speedup_lo) / 2, row.speedup)
        assert doubt <= 30 * step or step == 1 or len(value.replace(".", "").lstrip("0")) == 2
        assert float(value) == pytest.approx(row.speedup, rel=0.05)
