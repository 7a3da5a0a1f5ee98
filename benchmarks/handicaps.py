"""Handicap this machine in three known ways. Does `compare` name each as the largest factor?"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from infer_bench.commands.compare import gap
from infer_bench.commands.ops import gap_run
from infer_bench.system import cpus

# By name: further flags, further variables, and the factor that must come out largest.
HANDICAPS = {
    "one-core": (["--cpus", str(min(cpus.allowed()))], {}, gap.THREADS),
    "onednn-off": (["--engine", "torch:mkldnn=off"], {}, gap.LIBRARY),
    "sse41": ([], {"ONEDNN_MAX_CPU_ISA": "SSE41"}, gap.WIDTH),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, help="a cache to reuse (default: a new one)")
    parser.add_argument("--model", default=gap_run.MODEL)
    parser.add_argument("--blocks", help="of each run, for a smoke test (default: a minute's)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:

        def command(*words: str, **variables: str) -> str:
            line, environment = (
                [sys.executable, "-m", "infer_bench", *words],
                os.environ | variables,
            )
            done = subprocess.run(
                line, cwd=scratch, env=environment, capture_output=True, text=True
            )
            if done.returncode:
                sys.exit(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
            return done.stdout

        collect = ["ops", "--suite", gap_run.SUITE, "--model", options.model]
        collect += ["--workdir", str((options.workdir or Path(scratch)).resolve())]
        collect += ["--blocks", options.blocks] if options.blocks else []
        command(*collect, "--out", "base")
        named = 0
        for name, (flags, variables, planted) in HANDICAPS.items():
            command(*collect, *flags, "--out", name, **variables)
            print(f"$ infer-bench compare base {name}\n{command('compare', 'base', name)}")
            (found,) = json.loads(command("compare", "base", name, "--json"))["gaps"]
            print(f"planted: {planted}; named: {found['largest']}\n", flush=True)
            named += found["largest"] == planted
    print(f"planted causes named: {named} of {len(HANDICAPS)} (target: all)")
    return named < len(HANDICAPS)


if __name__ == "__main__":
    sys.exit(main())
