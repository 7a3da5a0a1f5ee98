"""Show where two cells of one model spend their time and gain their error, layer by layer."""

import argparse
from dataclasses import replace

from infer_bench.cli.arguments import add_flags, given
from infer_bench.commands.request import parse
from infer_bench.commands.sweep import preflight
from infer_bench.config import flags
from infer_bench.config.request import Request
from infer_bench.core.errors import UsageError

JSON_FILE, TRACE_FILE = "explain.json", "trace.json"
_OWN_HELP = {
    "model": "one catalogue name, timm:NAME, torchvision:NAME, FILE.onnx, FILE.pt2 or "
    "module:function",
    "engine": "torch, ort, openvino or trt; with the other flags, it must give two cells",
    "precision": "fp32, tf32, fp16, bf16 or int8 (default: fp32; for one engine alone, fp32,int8)",
    "batch": "batch size (default: 1)",
    "blocks": "blocks of plain calls, on which the interval rests (default: 4 to 20, in 20 s)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help=f"print {JSON_FILE}, not the tables")
    groups = flags.BUILD_GROUPS | {
        "the run": {n: flags.FLAGS[n] for n in ("cpus", "blocks", "out")}
    }
    add_flags(
        parser,
        {
            title: {n: replace(flag, help=_OWN_HELP.get(n, flag.help)) for n, flag in group.items()}
            for title, group in groups.items()
        },
    )


def run(arguments: argparse.Namespace) -> int:
    request = parse({"batch": ["1"]} | given(arguments))
    _check(request)

    from infer_bench.commands.explain import report, trace, workflow
    from infer_bench.core.serialization import dumps, to_plain
    from infer_bench.reporting.text import printable
    from infer_bench.store.files import replace_file

    found, folder = workflow.explain(request)
    text = dumps({"format": 1, "why": report.why(found), **to_plain(found)}, indent=1)
    replace_file(folder / JSON_FILE, text)
    replace_file(folder / TRACE_FILE, dumps(trace.trace(found)))
    if arguments.json:
        print(text)
    else:
        print(report.render(found))
        print(printable(f"\nEvery layer: {folder / JSON_FILE}"))
        print(printable(f"For Perfetto: {folder / TRACE_FILE}"))
    return 0


def _check(request: Request) -> None:
    named = "model" in request.given
    if (named or not request.bundle) and len(request.models) != 1:
        raise UsageError("explain takes one model. Give one, as in --model resnet18")
    preflight.check(request)
