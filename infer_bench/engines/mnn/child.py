"""What may crash, as a script for a process of its own. See tools.py.

It never imports `MNN.tools`, which reports each use to its makers and installs packages.
"""

import json
import sys
from pathlib import Path
from typing import Any

STARTING = "starting the operator "


def convert(*arguments: str) -> None:
    import _tools

    _tools.mnnconvert(["mnnconvert", *arguments])


def trial(folder: str, deployment: str, feed_file: str) -> None:
    """Load the model and call it once, naming each operator before it runs."""
    sys.path.append(str(Path(__file__).parent))  # PYTHONSAFEPATH leaves it out
    import numpy as np
    import session  # type: ignore[import-not-found]

    def announce(tensors: Any, operator: Any) -> bool:
        print(STARTING + operator.getType().split()[0], flush=True)
        return True

    described = json.loads(deployment)
    call = session.Runner(Path(folder), described).call
    if isinstance(call, session.SessionCall):
        call.run = lambda: call.net.runSessionWithCallBackInfo(call.session, announce)
    names = (spec["name"] for spec in described["inputs"])
    call(dict(zip(names, np.load(feed_file).values(), strict=True)))


if __name__ == "__main__":
    try:
        {"convert": convert, "trial": trial}[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
    except Exception as error:
        sys.exit(f"Error: {error}")
