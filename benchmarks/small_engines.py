"""ncnn and MNN against the other engines, and our INT8 for them against their own. One thread.

    python benchmarks/small_engines.py engines --data DATA [--models vgg16] [--workdir DIR]
    python benchmarks/small_engines.py int8 --data DATA

DATA is as for vendors.py. `int8` needs ncnn2table and ncnn2int8 on PATH, from ncnn's releases.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import vendors

import infer_bench
from infer_bench.analysis.result import Result
from infer_bench.core.row import Row
from infer_bench.harness import results, run_folder
from infer_bench.store.run import Run

HERE = Path(__file__).resolve().parent
LARGE, SMALL = ("torch", "ort", "openvino"), ("ncnn", "mnn")
FAMILIES = ("lenet5", "resnet18", "inception_v3", "mobilenet_v2", "vgg16")
PHOTOS = 30  # enough for a time and an SNR


def sweep(options: argparse.Namespace, model: object, **flags: object) -> Result:
    out = run_folder.new_folder(options.workdir / "runs")
    flags |= {"blocks": options.blocks} if options.blocks else {}
    infer_bench.sweep(model, batch=1, threads=1, workdir=options.workdir, out=out, **flags)
    return results.read(Run(out))


def described(row: Row | None) -> str:
    if not row or not row.is_ok:
        return row.status if row else "–"
    return f"{row.p50_ms:.3g}" + (f" ({row.snr_db:.0f} dB)" if row.engine in SMALL else "")


def all_engines(options: argparse.Namespace) -> None:
    vendors.print_row(
        ["model", "precision", *LARGE, *SMALL, "best of all ÷ best of the first three"]
    )
    for name in options.models or (*FAMILIES, "yolox-nano"):
        model, flags = (
            name,
            {"data": vendors.some_photos(options.data / "photos", PHOTOS, options.workdir)},
        )
        if name == "lenet5":
            flags = {}
        elif name == "yolox-nano":
            case = vendors.cases(options.data, options.data)[name]
            model, flags = case.model, case.flags | {"data": case.data}
        engines = [each for each in (*LARGE, *SMALL) if each != "torch" or name in FAMILIES]
        result = sweep(options, model, engine=engines, precision=options.precision, **flags)
        for precision in options.precision:
            rows = {row.engine: row for row in result.rows if row.precision == precision}
            ranked = sorted((row for row in rows.values() if row.is_ok), key=lambda r: r.p50_ms)
            large = next(row for row in ranked if row.engine in LARGE)
            ratio = vendors.with_interval(vendors.time_ratio(ranked[0], large, result), 1, ".2f")
            times = [described(rows.get(engine)) for engine in (*LARGE, *SMALL)]
            vendors.print_row([name, precision, *times, "1" if ranked[0] is large else ratio])


def own_int8(options: argparse.Namespace) -> None:
    vendors.print_row(list(vendors.COLUMNS))
    rivals = [name for engine in SMALL for name in (engine, f"{engine}-own")]
    for model in options.models or ("resnet18", "mobilenet_v2"):
        result = sweep(options, model, engine=rivals, int8=True, data=options.data / "photos")
        rows = {row.engine: row for row in result.rows}
        for engine, tool in zip(SMALL, ("ncnn2table", "mnnquant"), strict=True):
            theirs = rows[f"{engine}-own"]
            vendors.print_row(
                vendors.compared([model, engine, tool], rows[engine], theirs, [theirs], result)
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("question", choices=["engines", "int8"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--precision", nargs="+", default=["fp32", "int8"])
    parser.add_argument("--blocks", type=int)
    parser.add_argument("--workdir", type=Path, help="a cache to reuse (default: a new one)")
    parsed = parser.parse_args()
    sys.path.append(str(HERE / "plugins"))
    paths = [str(HERE / "plugins"), str(HERE), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    with tempfile.TemporaryDirectory() as scratch:
        parsed.workdir = parsed.workdir or Path(scratch)
        (all_engines if parsed.question == "engines" else own_int8)(parsed)
