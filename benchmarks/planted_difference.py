"""Two cells, one made 5% slower. Target: told apart in at least 18 of 20 quiet sweeps."""

import json
import os
import statistics
import sys
from pathlib import Path

import _cells

plugins = str(Path(__file__).with_name("plugins"))
sys.path.append(plugins)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [plugins, os.environ.get("PYTHONPATH")]))
os.environ["SLOWED"] = json.dumps({"new fp32 1": 0.05})

options = _cells.options(__doc__, trials=20)
(built,) = _cells.built_cells(options.workdir, _cells.SMALL_MODEL, engine="ort")
flags = {"engine": "slowed:side=old,slowed:side=new", "fp32": True, "batch": 1, "budget": 5}
rows = [_cells.sweep(options.workdir, built.job.source, **flags)[1] for _ in range(options.trials)]
found = sum(row["speedup_hi"] < 1 and not row["tied"] for row in rows)
slower = statistics.median(1 / row["speedup"] - 1 for row in rows)
print(f"found in {found} of {len(rows)}; the median sweep says {slower:.1%} slower")
