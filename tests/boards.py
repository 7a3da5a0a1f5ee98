"""File trees modelled on Jetsons, and stand-ins for the commands that change their power."""

L4T = "# R{} (release), REVISION: {}, GCID: 1, BOARD: generic, EABI: aarch64, DATE: Wed Jan  8\n"
HWMON, CPU = "sys/class/hwmon", "sys/devices/system/cpu/cpufreq/policy0"
ORIN_GPU, THOR_GPU = "sys/class/devfreq/17000000.gpu", "sys/class/devfreq/gpu-gpc-0"
MODE_FILE = "var/lib/nvpmodel/status"


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def ina3221(chip, *rails):
    """Each rail is a label, millivolts and milliamperes."""
    files = {"name": "ina3221", "in7_label": "sum of shunt voltages", "in7_input": 999}
    for n, (label, millivolts, milliamperes) in enumerate(rails, 1):
        files |= {f"in{n}_label": label, f"in{n}_input": millivolts, f"curr{n}_input": milliamperes}
    return {f"{HWMON}/{chip}/{name}": text for name, text in files.items()}


def _jetson(major, revision, gpu):
    return {
        "etc/nv_tegra_release": L4T.format(major, revision),
        "etc/nvpmodel.conf": "# < POWER_MODEL ID=id_num NAME=mode_name >\n"
        "< POWER_MODEL ID=0 NAME=15W >\n< POWER_MODEL ID=1 NAME=25W >\n"
        "< POWER_MODEL ID=2 NAME=MAXN_SUPER >\n< POWER_MODEL ID=3 NAME=7W >",
        MODE_FILE: "pmode:0000",
        f"{CPU}/scaling_cur_freq": 729600,
        f"{CPU}/scaling_min_freq": 115200,
        f"{CPU}/scaling_max_freq": 1510400,
        f"{gpu}/cur_freq": 306000000,
        f"{gpu}/min_freq": 306000000,
        f"{gpu}/max_freq": 612000000,
        "sys/class/thermal/thermal_zone0/type": "cpu-thermal",
        "sys/class/thermal/thermal_zone0/temp": 45200,
        "sys/class/thermal/thermal_zone1/type": "gpu-thermal",
        "sys/class/thermal/thermal_zone1/temp": 47900,
        "sys/class/thermal/thermal_zone2/type": "cv0-thermal",
        "sys/class/thermal/thermal_zone2/temp": -256000,
    }


def orin_nano(root):
    """JetPack 6.2, drawing 6 W."""
    rails = ina3221("hwmon1", ("VDD_IN", 5000, 1200), ("VDD_CPU_GPU_CV", 5000, 300))
    return tree(root, _jetson(36, "4.3", ORIN_GPU) | rails | {f"{ORIN_GPU}/device/load": 875})


def agx_orin(root):
    """JetPack 6.1, drawing 10 + 4 + 5 W, with no rail for the total."""
    rails = ina3221(
        "hwmon1",
        ("VDD_GPU_SOC", 20000, 500),
        ("VDD_CPU_CV", 20000, 200),
        ("VIN_SYS_5V0", 5000, 1000),
    )
    rails |= ina3221("hwmon2", ("NC", 0, 0), ("VDDQ_VDD2_1V8AO", 5000, 400))
    return tree(root, _jetson(36, "4.0", ORIN_GPU) | rails)


def _ina3221x(address, *rails):
    """JetPack 4's driver. Each rail is a label and milliwatts."""
    files = {}
    for n, (label, milliwatts) in enumerate(rails):
        files |= {f"rail_name_{n}": label, f"in_power{n}_input": milliwatts}
    return {f"sys/bus/i2c/drivers/ina3221x/{address}/{name}": text for name, text in files.items()}


def first_nano(root):
    """JetPack 4.6, drawing 4.5 W."""
    rails = _ina3221x("6-0040/iio:device0", ("POM_5V_IN", 4500), ("POM_5V_GPU", 2000))
    pmic = {"sys/class/thermal/thermal_zone3/type": "PMIC-Die"}
    pmic["sys/class/thermal/thermal_zone3/temp"] = 100000
    return tree(root, _jetson(32, "7.1", "sys/class/devfreq/57000000.gpu") | rails | pmic)


def tx2(root):
    """JetPack 4.6, drawing 7 W."""
    rails = _ina3221x("0-0040/iio:device0", ("VDD_SYS_GPU", 3000), ("VDD_SYS_SOC", 900))
    rails |= _ina3221x("0-0041/iio:device1", ("VDD_IN", 7000), ("VDD_SYS_CPU", 800))
    return tree(root, _jetson(32, "7.4", "sys/class/devfreq/17000000.gp10b") | rails)


def xavier_nx(root):
    """JetPack 5.1, drawing 8 W."""
    rails = ina3221("hwmon4", ("VDD_IN", 5000, 1600), ("VDD_CPU_GPU_CV", 5000, 500))
    return tree(root, _jetson(35, "4.1", "sys/class/devfreq/17000000.gv11b") | rails)


def thor(root):
    """JetPack 7.0, drawing 42 W."""
    rails = ina3221("hwmon6", ("VDD_GPU", 12000, 1000), ("VDD_CPU_SOC_MSS", 12000, 800))
    rails |= {f"{HWMON}/hwmon5/name": "ina238", f"{HWMON}/hwmon5/power1_input": 42000000}
    return tree(root, _jetson(38, "2.1", THOR_GPU) | rails)


_COMMANDS = {
    # Mode 3 needs a reboot. No mode can be set under pinned clocks.
    "nvpmodel": f"""
[[ $1 == -m ]] || exit 0
[[ $2 != 3 ]] || {{ read -r answer; [[ $answer == no ]] || touch rebooted; exit 0; }}
! cmp -s {CPU}/scaling_min_freq {CPU}/scaling_max_freq || exit 1
echo "pmode:000$2" >{MODE_FILE}
""",
    "jetson_clocks": f"""
floors=({CPU}/scaling_min_freq {ORIN_GPU}/min_freq)
case ${{1:-}} in
--store) [[ ! -e $2 ]] && tar -cf "$2" "${{floors[@]}}" ;;
--restore) tar -xf "$2" ;;
*) for floor in "${{floors[@]}}"; do cp "${{floor/min_/max_}}" "$floor"; done ;;
esac
""",
    "id": 'echo "${STAND_IN_UID:-1000}"',
    # STAND_IN_SUDO is `free` (no password), `asks` (one is typed at -v) or `refuses`.
    "sudo": """
[[ $STAND_IN_SUDO != refuses ]] || exit 1
[[ $1 != -v ]] || exit 0
[[ $STAND_IN_SUDO == free || ($1 == -n && $2 == bash) ]] || exit 1
while [[ $1 == -* ]]; do shift; done
STAND_IN_UID=0 exec "$@"
""",
}


def power_commands(root):
    """A folder for PATH. Like the real ones, the two Jetson commands need root."""
    for name, body in _COMMANDS.items():
        if name in ("nvpmodel", "jetson_clocks"):
            body = (
                f'[[ $(id -u) == 0 ]] || exit 1\ncd "$(dirname "$0")/.."\necho {name} >>calls{body}'
            )
        tree(root, {f"bin/{name}": f"#!/usr/bin/env bash\n{body}"})
        (root / "bin" / name).chmod(0o755)
    return root / "bin"
