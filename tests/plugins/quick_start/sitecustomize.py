"""On the PYTHONPATH of the processes that tests start, most of whose time goes to imports."""

import gc

gc.set_threshold(100_000)  # or it searches PyTorch's objects for garbage again and again
