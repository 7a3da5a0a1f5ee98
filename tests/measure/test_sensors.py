import ast
import inspect
import sys
from types import SimpleNamespace

import pynvml
import pytest

from infer_bench.core.records import Turn
from infer_bench.core.row import Row
from infer_bench.measure.bench import Bench
from infer_bench.measure.sensors import nvml, sampling
from infer_bench.measure.sensors.jetson import Jetson
from infer_bench.system import board, machine
from infer_bench.system.gpus import CudaDevice, cuda_device
from tests import boards

RAPL = "sys/class/powercap"
ITEMS_PER_S = 400  # 100 calls a second, of batches of 4


class BusyWorker:
    """A bench, its worker and a clock, none real. `on_tick` moves the sensors as time passes."""

    pid = 77

    def __init__(self, on_tick=lambda now: None):
        self.now, self.turns, self._on_tick = 0.0, [], on_tick

    @property
    def worker(self):
        return self

    def call(self, task, index):
        if task is Bench.use_a_sample:
            return None
        assert task is cuda_device  # CUDA numbers them the other way round from NVML
        return CudaDevice("", (8, 9), f"GPU-{1 - index}")

    def send(self, method, seconds):
        self.turns.append((self.now, self.now + seconds))
        return self

    def result(self, extra_s):
        end = self.turns[-1][1]
        assert self.now <= end, "the sensors were read after the worker had stopped"
        self.sleep(end - self.now)
        return Turn([10**7] * 150, 15 * 10**8, 0)

    def sleep(self, seconds):
        self.now += seconds
        self._on_tick(self.now)

    def measure(self, device):
        found = sampling.measure(self, device, 4, lambda: self.now, self.sleep)
        assert set(found) <= set(Row.field_names())
        return found


class StandInNvml:
    """Two GPUs. The first idles; the second draws 120 W, on a counter that moves every 0.1 s."""

    NVMLError = pynvml.NVMLError
    NVML_CLOCK_SM, NVML_CLOCK_MEM, NVML_TEMPERATURE_GPU = 1, 2, 0

    def __init__(self, worker, lacks=()):
        self._worker, self._lacks, self.users = worker, lacks, 0

    def __getattribute__(self, name):
        if name.startswith("nvmlDevice"):
            assert self.users, "NVML is not initialised"
            if any(part in name for part in self._lacks):
                return lambda *_: _fail(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return super().__getattribute__(name)

    def nvmlInit(self):
        self.users += 1

    def nvmlShutdown(self):
        self.users -= 1

    def nvmlDeviceGetCount(self):
        return 2

    def nvmlDeviceGetHandleByIndex(self, index):
        return f"GPU-{index}"

    def nvmlDeviceGetHandleByUUID(self, uuid):
        return uuid

    def nvmlDeviceGetName(self, handle):
        return {"GPU-0": "NVIDIA T4", "GPU-1": "NVIDIA L4"}[handle]

    def nvmlDeviceGetTotalEnergyConsumption(self, handle):
        return 10**9 + int(self._worker.now * 10 + 1e-6) * (12_000 if handle == "GPU-1" else 900)

    def nvmlDeviceGetPowerUsage(self, handle):
        return 110_000

    def nvmlDeviceGetMemoryInfo(self, handle):
        return pynvml.c_nvmlMemory_t(used=900 * 10**6)

    def nvmlDeviceGetUtilizationRates(self, handle):
        return pynvml.c_nvmlUtilization_t(gpu=93, memory=5)

    def nvmlDeviceGetComputeRunningProcesses(self, handle):
        sizes = {5: 600, BusyWorker.pid: 250}
        return [
            pynvml.c_nvmlProcessInfo_t(pid=p, usedGpuMemory=n * 10**6) for p, n in sizes.items()
        ]

    def nvmlDeviceGetClockInfo(self, handle, type):
        return {pynvml.NVML_CLOCK_SM: 2040, pynvml.NVML_CLOCK_MEM: 6250}[type]

    def nvmlDeviceGetTemperatureV(self, handle, sensor):
        return 71

    def nvmlDeviceGetTemperature(self, handle, sensor):
        return 71

    def nvmlDeviceGetCurrentClocksEventReasons(self, handle):
        late = handle == "GPU-1" and self._worker.now > 1.5
        return (
            pynvml.nvmlClocksEventReasonSwPowerCap if late else pynvml.nvmlClocksEventReasonGpuIdle
        )

    def nvmlDeviceGetCurrentClocksThrottleReasons(self, handle):
        return StandInNvml.nvmlDeviceGetCurrentClocksEventReasons(self, handle)


def _fail(code):
    raise pynvml.NVMLError(code)


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("INFER_BENCH_SYSROOT", str(tmp_path / "root"))
    no_driver = SimpleNamespace(nvmlInit=lambda: _fail(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))
    monkeypatch.setitem(sys.modules, "pynvml", no_driver)
    return tmp_path / "root"


@pytest.fixture
def with_nvml(root, monkeypatch):
    def install(**options):
        worker = BusyWorker()
        monkeypatch.setitem(sys.modules, "pynvml", StandInNvml(worker, **options))
        return worker

    return install


def rapl_zone(name, kind, microjoules, limit=262_143_328_850):
    files = {"name": kind, "energy_uj": microjoules, "max_energy_range_uj": limit}
    return {f"{RAPL}/{name}/{file}": text for file, text in files.items()}


def test_the_stand_in_has_the_names_and_signatures_of_pynvml():
    for name, ours in vars(StandInNvml).items():
        if name.startswith("nvml"):
            real = inspect.signature(getattr(pynvml, name)).parameters.values()
            needed = [each.name for each in real if each.default is each.empty]
            assert list(inspect.signature(ours).parameters)[1:] == needed, name
        elif name.startswith("NVML"):
            assert ours == getattr(pynvml, name)


def test_every_function_asked_for_by_name_is_in_the_stand_in():
    modules = (sampling, nvml, sampling.nvml)
    nodes = (node for each in modules for node in ast.walk(ast.parse(inspect.getsource(each))))
    texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
    asked = {text for text in texts if isinstance(text, str) and text.startswith("nvmlDevice")}
    assert asked == {name for name in vars(StandInNvml) if name.startswith("nvmlDevice")}


def test_throttle_reasons_have_nvmls_bits():
    names = ["SwPowerCap", "HwSlowdown", "SyncBoost", "SwThermalSlowdown", "HwThermalSlowdown"]
    bits = [getattr(pynvml, f"nvmlClocksEventReason{n}") for n in (*names, "HwPowerBrakeSlowdown")]
    assert list(nvml.THROTTLE_REASONS) == bits


def test_nvml_reads_the_gpu_that_cuda_means(with_nvml):
    assert with_nvml().measure("cuda") == {
        "watts": pytest.approx(120),
        "joules_per_item": pytest.approx(120 / ITEMS_PER_S),
        "energy_source": "nvml",
        "gpu_memory_mb": 250,
        "gpu_memory_all_mb": 900,
        "gpu_percent": 93,
        "gpu_clock_mhz": 2040,
        "gpu_memory_clock_mhz": 6250,
        "temperature_c": 71,
        "throttled": "power cap",
    }
    assert sys.modules["pynvml"].users == 0
    other = with_nvml().measure("cuda:1")
    assert (other["watts"], other["throttled"]) == (pytest.approx(9), "no")


def test_an_older_gpu_gives_what_it_has(with_nvml):
    found = with_nvml(lacks=("Energy", "TemperatureV", "EventReasons", "Processes")).measure("cuda")
    assert (found["watts"], found["temperature_c"], found["throttled"]) == (110, 71, "power cap")
    assert "gpu_memory_mb" not in found


def test_a_gpus_energy_is_not_charged_to_a_cpu_cell(with_nvml):
    assert with_nvml().measure("cpu") == {}


def test_the_machine_names_its_gpus(with_nvml):
    assert machine.describe().gpus == ()
    with_nvml()
    assert machine.describe().name.endswith(") + NVIDIA T4 + NVIDIA L4")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_without_a_sensor_no_turn_is_run(root, device):
    worker = BusyWorker()
    assert (worker.measure(device), worker.turns) == ({}, [])


def test_rapl_counts_each_joule_once_across_a_wrap(root):
    def draw(now):
        wrapping = round(80e6 + 20e6 * now) % 10**8  # passes its limit after one second
        zones = rapl_zone("intel-rapl:0", "package-0", wrapping, limit=10**8)
        for name, kind, watts in [
            ("intel-rapl:0:0", "core", 15),
            ("intel-rapl:0:1", "dram", 3),
            ("intel-rapl:1", "package-1", 7),
            ("intel-rapl:2", "psys", 50),
            ("intel-rapl-mmio:0", "package-0", 20),
        ]:
            zones |= rapl_zone(name, kind, round(watts * 1e6 * now))
        boards.tree(root, zones)

    draw(0)
    assert BusyWorker(draw).measure("cpu") == {
        "watts": pytest.approx(30),
        "joules_per_item": pytest.approx(30 / ITEMS_PER_S),
        "energy_source": "rapl package+dram",
    }
    assert BusyWorker(draw).measure("cuda") == {}


@pytest.mark.parametrize("counter", [0, 123456, ""], ids=["zero", "stuck", "unreadable"])
def test_a_counter_that_says_nothing_gives_no_energy(root, counter):
    boards.tree(root, rapl_zone("intel-rapl:0", "package-0", counter))
    assert BusyWorker().measure("cpu") == {}


@pytest.mark.parametrize(
    ("make", "watts", "source", "release"),
    [
        (boards.orin_nano, 6, "rails VDD_IN", "JetPack 6.2 (L4T 36.4.3)"),
        (
            boards.agx_orin,
            19,
            "rails VDD_GPU_SOC+VDD_CPU_CV+VIN_SYS_5V0",
            "JetPack 6.1 (L4T 36.4.0)",
        ),
        (boards.thor, 42, "rails VIN", "JetPack 7.0 (L4T 38.2.1)"),
    ],
)
def test_a_jetsons_rails_are_counted_once(root, make, watts, source, release):
    assert board.release(make(root)) == release
    assert BusyWorker().measure("cpu") == {
        "watts": watts,
        "joules_per_item": watts / ITEMS_PER_S,
        "energy_source": source,
        "temperature_c": 47.9,
    }


def test_a_sum_with_a_rail_missing_is_not_reported(root):
    (boards.agx_orin(root) / boards.HWMON / "hwmon1/curr2_input").unlink()
    assert BusyWorker().measure("cpu") == {"temperature_c": 47.9}


def test_orins_gpu_is_read_without_nvml(root):
    boards.orin_nano(root)
    found = BusyWorker().measure("cuda")
    assert (found["gpu_percent"], found["gpu_clock_mhz"]) == (87.5, 306)


def test_on_thor_nvml_fills_in_what_the_rails_lack(root, with_nvml):
    boards.thor(root)
    found = with_nvml().measure("cuda")
    assert (found["watts"], found["energy_source"], found["gpu_percent"]) == (42, "rails VIN", 93)


def test_the_boards_state_is_one_line(root):
    assert board.state(root) is None
    assert board.state(boards.orin_nano(root)) == (
        "JetPack 6.2 (L4T 36.4.3); power mode 15W; clocks follow the load; CPU at 730 MHz; "
        "GPU at 306 MHz; cpu 45 °C, gpu 48 °C"
    )


def test_another_power_mode_is_another_machine(root):
    boards.orin_nano(root)
    before = machine.describe()
    boards.tree(root, {boards.MODE_FILE: "pmode:0002 fmode:quiet"})
    after = machine.describe()
    assert "mode MAXN_SUPER" in after.name
    assert not after.is_like(before)


@pytest.mark.parametrize(
    ("make", "jetpack", "watts"),
    [(boards.first_nano, "4.6", 4.5), (boards.tx2, "4.6", 7), (boards.xavier_nx, "5.1", 8)],
)
def test_an_old_jetpack_gives_its_total_rail_its_gpu_clock_and_its_true_heat(
    tmp_path, make, jetpack, watts
):
    reading = Jetson(make(tmp_path), uses_gpu=True).read()
    assert (reading.watts, reading.gpu_clock_mhz, reading.temperature_c) == (watts, 306, 47.9)
    assert board.release(tmp_path).startswith(f"JetPack {jetpack} ")
