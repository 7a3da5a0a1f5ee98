"""Sizes past which input is refused at once. Each is set well above what people bring."""

CELLS = 10_000
BATCH = 65_536
THREADS = 4_096  # and requests at once
RATE = 100_000  # calls a second
SECONDS = 48 * 3600
BATCH_BYTES = 8 * 2**30  # the inputs of one call
ITEMS = 5_000_000  # in one data set
TEXT_FILE_BYTES = 512 * 2**20  # labels and class lists
SWEEP_FILE_BYTES = 2**20
