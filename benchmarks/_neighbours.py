"""Other programs, for the experiments that need a busy machine."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

_COMES_AND_GOES = """import random, sys, time
random.seed(sys.argv[1])
while True:
    end = time.monotonic() + random.uniform(0.5, 4)
    while time.monotonic() < end: pass
    time.sleep(random.uniform(0.5, 4))"""


def coming_and_going(seed: object) -> contextlib.AbstractContextManager[None]:
    """One core, busy and idle by turns, each for 0.5 to 4 s."""
    return _running(_COMES_AND_GOES, str(seed))


def busy() -> contextlib.AbstractContextManager[None]:
    """One core, all the time."""
    return _running("while True: pass")


@contextlib.contextmanager
def _running(program: str, *arguments: str) -> Iterator[None]:
    command = [sys.executable, "-c", program, *arguments]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            yield
        finally:
            process.kill()
