"""OpenVINO's benchmark_app, on the same file, threads and streams as a cell."""

import re
import sys

from infer_bench.core.errors import NotInstalled
from infer_bench.engines.openvino.session import IR_FILE, TYPE_NAMES, device_name
from infer_bench.engines.vendor_tools import SECONDS, VendorTime, VendorTool

# From the cell's own Python, so that it is the same OpenVINO. Like a worker, it sends no telemetry
# and imports nothing from the current folder.
_PROGRAM = """import sys
sys.path[:] = filter(None, sys.path)
sys.modules["openvino_telemetry"] = None
from openvino.tools.benchmark.main import main
main()"""


class BenchmarkApp(VendorTool):
    name = "benchmark_app"
    timer = "runtime"

    def time(self) -> VendorTime:
        output = self.output_of([self.python or sys.executable, "-c", _PROGRAM, *self._flags()])
        if "No module named 'openvino.tools" in output:
            raise NotInstalled("this OpenVINO came without benchmark_app")
        median = re.search(r"Median:\s*([\d.]+) (ms|us|µs|μs)", output)
        rate = re.search(r"Throughput:\s*([\d.]+) FPS", output)
        if not (median and rate and float(median[1])):
            raise self.gave_no_time(output)
        median_ms = float(median[1]) / (1 if median[2] == "ms" else 1e3)
        return VendorTime(median_ms, float(rate[1]) / self.job.batch)

    def _flags(self) -> list[object]:
        job, target, inputs = self.job, self.job.target, self.job.model.inputs
        shapes = (f"{each.name}[{','.join(map(str, each.shape_at(job.batch)))}]" for each in inputs)
        flags: list[object] = ["-m", self.artifact / IR_FILE, "-d", device_name(target.device)]
        flags += ["-t", SECONDS, "-shape", ",".join(shapes)]
        flags += ["-api", "async" if job.lanes > 1 else "sync"]
        if all(each.dtype == "float32" for each in inputs):
            flags += ["-ip", "f32"]  # left alone, it feeds pictures as bytes
        if target.precision != "int8":
            flags += ["-infer_precision", TYPE_NAMES[target.precision][0]]
        elif target.device == "cpu":
            flags += ["-infer_precision", "f32"]
        if target.device == "cpu":
            return [*flags, "-hint", "none", "-nstreams", job.lanes, "-nthreads", job.threads]
        return [*flags, "-hint", "throughput" if job.lanes > 1 else "latency"]
