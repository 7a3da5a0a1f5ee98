import sys

from infer_bench.cli import main

sys.exit(main())
