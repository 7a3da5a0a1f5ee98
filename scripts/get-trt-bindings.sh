#!/usr/bin/env bash
# Fetch TensorRT's real Python bindings, oldest and newest supported, and type stubs made from
# them, for tests/trt/test_trt_real_bindings.py. It needs x86-64 Linux, a C compiler and no GPU.
# With micromamba on the PATH, it also fetches a built pycuda.
#
#   scripts/get-trt-bindings.sh FOLDER [PYTHON]
#   INFER_BENCH_TRT_BINDINGS=FOLDER pytest tests/trt
set -euo pipefail

folder=$(realpath -m -- "${1:?usage: $0 FOLDER [PYTHON]}")
python=${2:-python3}
entry_points=(
    createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL
    createNvOnnxParser_INTERNAL createNvOnnxParserRefitter_INTERNAL getNvOnnxParserVersion
    getBuilderPluginRegistry getPluginRegistry initLibNvInferPlugins
)
pip_install() { "$python" -m pip install --quiet --disable-pip-version-check --no-deps "$@"; }

pip_install --upgrade --target "$folder/tools" pybind11-stubgen==2.5.5
for version in 10.3.0 11.4.0.106; do
    major=${version%%.*}
    home=$folder/$major
    rm -rf "$home"
    pip_install --target "$home" "tensorrt-cu12-bindings==$version"
    # The libraries take gigabytes and need a GPU. The bindings import with hollow ones.
    for library in nvinfer nvinfer_plugin nvonnxparser; do
        printf 'void *%s(void) { return 0; }\n' "${entry_points[@]}" |
            cc -shared -fPIC -x c - -o "$home/tensorrt_bindings/lib$library.so.$major"
    done
    PYTHONPATH=$home:$folder/tools "$python" -m pybind11_stubgen tensorrt_bindings \
        --ignore-all-errors -o "$home/stubs"
    # A few signatures are not valid Python, such as those with an argument named `in`.
    "$python" - "$home/stubs/tensorrt_bindings/tensorrt.pyi" <<'PYTHON'
import ast, pathlib, re, sys

def repaired(signature):
    try:
        ast.parse(f"{signature[0]} ...")
    except SyntaxError:
        return f"def {signature[1]}(*args, **kwargs):"
    return signature[0]

stub = pathlib.Path(sys.argv[1])
stub.write_text(re.sub(r"def (\w+)\(.*:$", repaired, stub.read_text(), flags=re.MULTILINE))
PYTHON
    sed -i '1i # mypy: ignore-errors' "$home"/stubs/tensorrt_bindings/*.pyi
    printf 'from tensorrt_bindings import *\n__version__: str\n' >"$home/stubs/tensorrt.pyi"
done

if command -v micromamba >/dev/null && [[ ! -e $folder/pycuda/driver/libcuda.so.1 ]]; then
    micromamba create --yes --quiet --prefix "$folder/pycuda" --channel conda-forge \
        pycuda cuda-driver-dev_linux-64
    mkdir -p "$folder/pycuda/driver"
    ln -s ../targets/x86_64-linux/lib/stubs/libcuda.so "$folder/pycuda/driver/libcuda.so.1"
fi
