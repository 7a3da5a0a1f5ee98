"""Which flags `explain`, `compare` and `report` take, on the command line and from Python."""

from dataclasses import replace

from infer_bench.config import flags
from infer_bench.config.source import MODULE_PREFIX
from infer_bench.core.precision import Precision

_EXPLAIN_HELP = {
    "model": "one model, as for sweep",
    "engine": "torch, ort, openvino or trt; with the other flags, it must give two cells",
    "precision": f"{', '.join(Precision)} (default: fp32; for one engine alone, fp32,int8)",
    "batch": "batch size (default: 1)",
    "blocks": "blocks of plain calls, on which the interval rests (default: 4 to 20, in 20 s)",
}
_EXPLAIN_RUN = {name: flags.FLAGS[name] for name in ("cpus", "blocks", "max-wait", "out", "resume")}
_WORKDIR = {"workdir": flags.FLAGS["workdir"]}

EXPLAIN_GROUPS = {
    title: {n: replace(flag, help=_EXPLAIN_HELP.get(n, flag.help)) for n, flag in group.items()}
    for title, group in (flags.BUILD_GROUPS | {"the run": _EXPLAIN_RUN}).items()
}
COMPARE_GROUPS = {"limits on accuracy": flags.ACCURACY_FLAGS, "places": _WORKDIR}
REPORT_GROUPS = {"the choice": flags.GOAL_FLAGS | flags.DEPLOY_FLAGS, "places": _WORKDIR}


def names_a_module(given: flags.Given) -> bool:
    """Whether the model was an object handed to the Python API, which no command line can name."""
    return any(name.startswith(MODULE_PREFIX) for name in given.get("model", []))
