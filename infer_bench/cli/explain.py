"""Show where two cells of one model spend their time and gain their error, layer by layer."""

import argparse
from dataclasses import replace

from infer_bench.cli.arguments import add_flags, given
from infer_bench.commands.request import parse
from infer_bench.commands.sweep import preflight
from infer_bench.config import flags
from infer_bench.config.request import Request
from infer_bench.core.errors import UsageError
from infer_bench.core.precision import Precision
from infer_bench.reporting import terminal
from infer_bench.reporting.text import printable

_OWN_HELP = {
    "model": "one catalogue name, timm:NAME, torchvision:NAME, FILE.onnx, FILE.pt2 or "
    "module:function",
    "engine": "torch, ort, openvino or trt; with the other flags, it must give two cells",
    "precision": f"{', '.join(Precision)} (default: fp32; for one engine alone, fp32,int8)",
    "batch": "batch size (default: 1)",
    "blocks": "blocks of plain calls, on which the interval rests (default: 4 to 20, in 20 s)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print explain.json, not the tables")
    groups = flags.BUILD_GROUPS | {
        "the run": {n: flags.FLAGS[n] for n in ("cpus", "blocks", "out", "resume")}
    }
    add_flags(
        parser,
        {
            title: {n: replace(flag, help=_OWN_HELP.get(n, flag.help)) for n, flag in group.items()}
            for title, group in groups.items()
        },
    )


def run(arguments: argparse.Namespace) -> int:
    asked = given(arguments)
    if "resume" not in asked:
        _check(parse(asked))  # before the slower imports

    from infer_bench.commands.explain import report, workflow
    from infer_bench.commands.sweep import run_folder

    request = run_folder.resolve(asked, "explain")
    if "batch" not in request.given:
        request = replace(request, batches=(1,), given={"batch": ["1"]} | request.given)
    _check(request)

    found, folder = workflow.explain(request)
    text = report.save(found, folder)
    if arguments.json:
        print(text)
    else:
        print(terminal.render(report.sections(found)))
        print(printable(f"\nEvery layer: {folder / report.JSON_FILE}"))
        print(printable(f"For Perfetto: {folder / report.TRACE_FILE}"))
        if pictures := report.pictures(found, folder):
            print("The pictures that changed most, beside the reference's answer:")
            print(printable("\n".join(f"  {file}" for file in pictures)))
    return 0


def _check(request: Request) -> None:
    named = "model" in request.given
    if (named or not request.bundle) and len(request.models) != 1:
        raise UsageError("explain takes one model. Give one, as in --model resnet18")
    preflight.check(request)
