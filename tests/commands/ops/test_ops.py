"""`ops` as a user runs it, and its rates from runs with known times."""

import socket
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from infer_bench.analysis import summary
from infer_bench.cli import main
from infer_bench.commands.ops import rates
from infer_bench.commands.ops.building import model_record
from infer_bench.commands.ops.cases.case import PEAK, Case
from infer_bench.commands.ops.planning import operator
from infer_bench.core.cell import Cell
from infer_bench.core.records import Block, Operators, Plan, Process, Quota, Turn
from infer_bench.store.cache import Cache
from infer_bench.store.run import Run
from tests import runs
from tests.conftest import HUNG_S, ROOT, Cli, records_of, rows_of

PROBE, PRODUCT = Case("gemm", "1000x1000x500", PEAK), Case("gemm", "1000x500x500")  # 1, 0.5 GFLOP


def rated(folder, turns_ms, device="cpu", device_ms=None):
    """The rows of a run in which each case had these turns, one a block."""
    run = Run.create(folder, {}, runs.MACHINE, "ops")
    cells = {c: Cell(c.name, "torch", device, "fp32", 1, 1, shape=c.size) for c in turns_ms}
    run.append(Plan(tuple(cells.values()), {}))
    run.append(Operators(tuple(operator(cell, "gemm", case) for case, cell in cells.items())))
    for case, cell in cells.items():
        run.append(model_record(cell, case))
        run.append(runs.check(cell))
        for index, ms in enumerate(turns_ms[case]):
            process = Process([Turn([round(ms * 1e6)], round(ms * 1e6), 1)])
            process = replace(process, device_ms=(device_ms or {}).get(case, []))
            run.append(Block(cell.group, index, [{cell.id: process}], 1.0))
    run.append(Quota({cell.group: 1 for cell in cells.values()}))
    return rates.with_rates(run, summary.rows(run))


def test_the_roof_is_the_probes_fastest_turn(tmp_path):
    _, row = rows = rated(tmp_path, {PROBE: [14, 10, 13], PRODUCT: [9, 10, 11]})
    assert (row.gflops, row.peak_gflops, row.peak_share) == (50, 100, 0.5)
    assert row.gflops_lo == pytest.approx(500 / row.p50_hi_ms)
    assert row.gflops_lo < 50 < row.gflops_hi
    assert row.bytes == 4 * (500_000 + 250_000 + 500_000)
    assert row.intensity == 100
    assert rates.warnings(rows) == []


def test_a_product_above_the_roof_is_named_and_does_not_raise_it(tmp_path):
    rows = rated(tmp_path, {PROBE: [10, 10], PRODUCT: [4, 4]})
    assert (rows[1].peak_gflops, rows[1].peak_share) == (100, 1.25)
    assert "25% above the roof" in rates.warnings(rows)[0].text


def test_a_gpus_rate_leaves_out_the_copies(tmp_path):
    times, on_device = {PROBE: [30, 30], PRODUCT: [20, 20]}, {PROBE: [1.0], PRODUCT: [2.0]}
    _, row = rated(tmp_path / "a", times, "cuda", on_device)
    assert (row.rate_from, row.gflops, row.peak_share) == ("device_p50_ms", 250, 0.25)
    _, row = rated(tmp_path / "b", times, "cuda", {PROBE: [1.0]})
    assert (row.rate_from, row.gflops, row.peak_share) == ("p50_ms", 25, None)


SMALL, CONV, VAST = "24x8x16:TN", "8x8x8:n=1:f=8:k=3", "900000x900000x900000"
LONG = "2048x2048x1:n=1:f=1:k=2047:p=1023"  # 35 TFLOP a call, on little data


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """Four cases on a sound engine and a noisy one."""
    cli = Cli(tmp_path_factory.mktemp("ops"))
    finished = cli(
        *("ops", "--size", f"{SMALL},{CONV},{VAST},{LONG}", "--threads", 1, "--blocks", 1),
        *("--engine", "ort,faulty:fault=noise:label=noisy", "--out", "run", "--budget", 2000),
        env={"PYTHONPATH": f"{ROOT / 'tests/plugins'}:{ROOT}"},
    )
    assert finished.status == 0, finished.err
    rows = {(row["shape"], row["engine"]): row for row in rows_of(cli.folder / "run")}
    run = Run(cli.folder / "run")
    return SimpleNamespace(folder=cli.folder, out=finished.out, rows=rows, run=run)


@pytest.mark.parametrize("size", [SMALL, CONV])
def test_a_cases_output_is_checked(ran, size):
    assert (ran.rows[size, "ort"]["status"], ran.rows[size, "noisy"]["status"]) == ("ok", "wrong")


def test_a_cases_rate_comes_from_its_work_and_its_time(ran):
    row = ran.rows[SMALL, "ort"]
    assert (row["ran_precision"], row["batch"], row["flops"]) == ("fp32", 8, 2 * 24 * 8 * 16)
    assert row["gflops"] == pytest.approx(row["flops"] / row["p50_ms"] / 1e6)
    assert row["peak_share"] == pytest.approx(row["gflops"] / row["peak_gflops"])


def test_the_memory_is_probed_beside_any_case(ran):
    assert {row["status"] for row in ran.rows.values() if row["operator"] == "memory"} == {"ok"}


def test_even_the_quickest_case_gets_two_rounds(ran):
    parts = [part for block in records_of(ran.run.folder, "block") for part in block["parts"]]
    assert {len(process["turns"]) for part in parts for process in part.values()} == {2}


def test_a_case_too_large_for_memory_is_skipped(ran):
    failure = ran.run.failures[ran.rows[VAST, "ort"]["cell_id"]]
    assert (failure.skipped, failure.needs_budget_s) == (True, None)
    assert failure.reason.startswith("skipped for memory")


def test_a_case_too_long_is_skipped_with_the_budget_that_it_needs(ran):
    failure = ran.run.failures[ran.rows[LONG, "ort"]["cell_id"]]
    assert failure.skipped and failure.needs_budget_s > 2000
    assert failure.reason == f"skipped for time: it needs about --budget {failure.needs_budget_s}"


def test_the_tables_fit_100_columns(ran):
    assert max(map(len, ran.out.splitlines())) <= 100


def test_no_file_of_a_case_is_left(ran):
    assert list(Cache(ran.folder, look_only=True).keepsakes("scratch").iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_allreduce_under_torchrun_leaves_one_run_with_checked_sums(cli):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    ours = "-m infer_bench ops --suite allreduce --size 1000 --blocks 2"
    command, env = [sys.executable, *launcher.split(), *ours.split()], {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(command, cwd=cli.folder, env=cli.env | env, check=True, timeout=HUNG_S)
    (run,) = (cli.folder / "runs").iterdir()
    (row,) = rows_of(run)
    assert (row["status"], row["ranks"], row["blocks"], row["max_abs_err"]) == ("ok", 2, 2, 0)
    assert row["gbps"] == pytest.approx(4000 / row["p50_ms"] / 1e6)


def test_allreduce_starts_its_own_ranks(cli):
    assert (
        cli("ops", "--suite=allreduce", "--size=300", "--ranks=3", "--blocks=1", "--out=run").status
        == 0
    )
    (row,) = rows_of(cli.folder / "run")
    assert (row["status"], row["library"], row["shape"]) == ("ok", "gloo", "300:ranks=3")
    assert row["bus_gbps"] == pytest.approx(row["gbps"] * 4 / 3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--suite gem", "Did you mean 'gemm'?"),
        ("--size 64x64", "give MxNxK"),
        ("--suite conv --size 8x8x8", "give WxHxC"),
        ("--size 4x4x3:f=8:k=7", "the kernel is larger than the picture"),
        ("--suite gemm --size 8x8x8:lstm", "not in --suite gemm"),
        ("--suite allreduce --model lenet5", "takes no sizes from --model"),
        ("--ranks 1", "from 2"),
        ("--ranks 00000000299999", "from 2"),
        ("--out .", "nor an empty folder"),
    ],
)
def test_bad_input_is_refused_before_any_work(in_folder, capfd, flags, message):
    (in_folder / "notes.txt").write_text("mine")
    assert main(["ops", *flags.split()]) == 2
    assert message in capfd.readouterr().err
    assert [file.name for file in in_folder.iterdir()] == ["notes.txt"]
