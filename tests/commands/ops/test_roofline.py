"""The roofline, thread scaling, and CPU against GPU, on runs with made-up times."""

from dataclasses import replace

import pytest

from infer_bench.analysis import scaling
from infer_bench.commands.ops import roofline
from infer_bench.commands.ops import roofline_report as page
from infer_bench.commands.ops.cases.case import Case
from infer_bench.commands.report import output
from infer_bench.core.cell import Cell
from infer_bench.core.precision import Precision
from infer_bench.core.records import Pipeline
from infer_bench.harness.results import read
from infer_bench.reporting import terminal
from infer_bench.reporting.scope import Scope
from infer_bench.reporting.sections import hardware, input_pipeline
from tests import gap_runs, runs


def net(batch=1, threads=2, device="cpu", engine="ort"):
    return Cell("net", engine, device, Precision.FP32, batch, threads)


def texts(table):
    return [{name: line.entry(name).text for name in table.columns} for line in table.lines]


def points(*results):
    return roofline.points(results)


def test_operators_lie_under_the_roof_that_binds_them(tmp_path):
    square, thin = points(gap_runs.operators(tmp_path))
    assert (square.roof.gflops, square.roof.gbps) == pytest.approx((100, 10))
    assert (square.bound, thin.bound) == ("compute", "memory")
    assert (square.intensity, square.roof_share, thin.roof_share) == pytest.approx(
        (100, 0.5, 0.8), rel=1e-3
    )


def test_a_batch_moves_a_model_from_the_memory_to_the_arithmetic(tmp_path):
    sweep = gap_runs.write(tmp_path / "s", {net(1): 0.8, net(32): 3.2}, noise=0)
    ops = gap_runs.operators(tmp_path / "o")
    one, many = (point for point in points(sweep, ops) if point.is_model)
    assert (one.intensity, one.gflops.value, one.roof_share) == pytest.approx((1, 5, 0.5))
    assert (one.bound, many.bound, many.roof_share) == ("memory", "compute", pytest.approx(0.4))
    chart, table = page.section(Scope([sweep, ops])).parts
    assert sum(len(trace["x"]) for trace in chart.traces[1:]) == 4 and len(table.lines) == 2


def test_a_model_gets_no_roof_of_another_machine_or_thread_count_and_a_wrong_one_none(tmp_path):
    board = replace(runs.MACHINE, cpu="A board")
    others = [
        gap_runs.write(tmp_path / "a", {net(): 1}, machine=board),
        gap_runs.write(tmp_path / "b", {net(threads=1): 1, net(): 1}, wrong=[net()]),
    ]
    assert not any(p.is_model for p in points(*others, gap_runs.operators(tmp_path / "o")))
    assert not page.section(Scope(others)).parts


def test_a_report_ships_models_and_no_operator(tmp_path):
    sweep = gap_runs.write(tmp_path / "s", {net(threads=1): 2, net(): 1})
    text = terminal.render(output.sections([gap_runs.operators(tmp_path / "o"), sweep]))
    assert text.count(": ship ") == 1 and "Limits of" in text and "still pay at 2" in text


def test_the_table_of_operators(tmp_path):
    (table,) = page.table_of_operators(Scope([gap_runs.operators(tmp_path)])).parts
    square = next(line for line in texts(table) if line["size"] == "600x600x600")
    assert (square["bound by"], square["ms"], square["of peak"]) == ("compute", "8.64", "50%")


@pytest.mark.parametrize(
    ("times", "more", "enough", "said"),
    [
        ((80, 40, 25, 25.1), {}, 4, "threads do not pay past 4; 4 threads are 3.2"),
        ((80, 40, 20, 12), {}, 8, "still pay at 8"),
        ((80, 90, 95, 99), {}, 1, "threads do not pay past 1"),
        ((80, 80, 80, 30), {}, 8, "still pay at 8"),
        ((80, 20, 19.5, 19), {"noise": 0.15}, 2, "no gain is shown past 2 threads, though"),
        ((80, 40, 20, 12), {"blocks": 1}, 1, "one block is too few"),
    ],
)
def test_the_count_past_which_threads_do_not_pay(tmp_path, times, more, enough, said):
    cells = {net(threads=2**n): ms for n, ms in enumerate(times)}
    result = gap_runs.write(tmp_path, cells, **more)
    (found,) = scaling.threads(result.rows)
    assert found.enough.row.threads == enough and said in hardware.of_threads(found)
    if not more:
        assert found.counts[2].efficiency == pytest.approx(80 / times[2] / 4, rel=0.01)
    assert len(hardware.threads(Scope([result])).parts[-1].lines) == 4


@pytest.mark.parametrize(
    ("gpu_ms", "said"),
    [
        ((3, 5, 6, 7), "starts to win between batch 4 and batch 16"),
        ((0.5, 5, 6, 7), "starts to win between batch 4 and batch 16"),  # a lone win does not count
        ((3, 4, 6, 7), "between batch 4 and batch 16"),  # nor does a tie
        ((0.5, 1, 2, 3), "wins from batch 1, the smallest"),
        ((3, 9, 30, 90), "the CPU is faster at batch 64"),
    ],
)
def test_the_batch_at_which_the_gpu_starts_to_win(tmp_path, gpu_ms, said):
    times = {}
    for batch, ms in zip((1, 4, 16, 64), gpu_ms, strict=True):
        times |= {net(batch): batch, net(batch, engine="slow"): 9 * batch}
        times[net(batch, device="cuda", engine="trt")] = ms
    result = gap_runs.write(tmp_path, times)
    assert said in " ".join(terminal.render(hardware.terminal_sections(result.rows)).split())
    assert said in hardware.cpu_against_gpu(Scope([result])).parts[-1].text


def test_the_size_at_which_the_gpu_starts_to_win(tmp_path):
    times, cases = {}, {}
    for side in (1000, 10, 100):
        case = Case("gemm", f"{side}x{side}x{side}")
        for device, ms in (("cpu", 0.01 + case.flops / 1e8), ("cuda", 0.1 + case.flops / 1e10)):
            cell = gap_runs.case_cell(case, device=device)
            times[cell], cases[cell] = ms, ("gemm", case)
    result = gap_runs.write(tmp_path, times, cases)
    (found,) = scaling.crossovers(result.rows)
    assert "starts to win between 100x100x100 and 1000x1000x1000" in hardware.of_crossover(found)


def test_the_table_of_a_pipeline(tmp_path):
    run = gap_runs.write(tmp_path, {net(): 2}).run
    stages = {"read": 1, "decode": 5, "preprocess": 1.5, "copy": 0.5, "engine": 2, "wait-2": 0.01}
    rates = {"0": [100.0], "2": [400.0]}
    run.append(Pipeline(net().id, {name: [ms] for name, ms in stages.items()}, rates))
    table = input_pipeline.section(Scope([read(run)])).parts[1]
    (line,) = texts(table)
    assert " ".join([*line.values()][2:]) == "input engine 1.00 5.00 1.50 0.500 2.00 100 400 2"
