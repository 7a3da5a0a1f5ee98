#!/usr/bin/env bash
# Fetch TensorRT's real Python bindings, oldest and newest supported, and type stubs made from
# them, for tests/engines/trt/test_trt_real_bindings.py. It needs x86-64 Linux, a C compiler and no GPU.
# With micromamba on the PATH, it also fetches NVIDIA's stub of the CUDA driver, and the Python 3.6
# and 3.8 of JetPack 4 and 5 with TensorRT 8's bindings. Those come in 1.3 GB of wheels, of which
# 12 MB is kept.
#
#   scripts/get-trt-bindings.sh FOLDER [PYTHON]
#   INFER_BENCH_TRT_BINDINGS=FOLDER pytest tests/engines/trt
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

if command -v micromamba >/dev/null && [[ ! -e $folder/driver/targets ]]; then
    micromamba create --yes --quiet --prefix "$folder/driver" --channel conda-forge \
        cuda-driver-dev_linux-64
fi

old_python() { # VERSION PACKAGE...; the packages are for the stand-ins
    local home=$folder/python$1
    [[ ! -e $home/done ]] || return 0
    rm -rf "$home"
    micromamba create --yes --quiet --prefix "$home" --channel conda-forge "python=$1" numpy pip
    "$home/bin/python" -m pip install --quiet --only-binary :all: "${@:2}"
    touch "$home/done"
}

old_bindings() { # RELEASE PYTHON_VERSION REQUIREMENT
    local home=$folder/$1 draft=$folder/draft needed
    [[ ! -e $home ]] || return 0
    rm -rf "$draft"
    "$python" -m pip download --quiet --disable-pip-version-check --no-deps --only-binary :all: \
        --python-version "$2" --dest "$draft" "$3"
    "$python" - "$draft" <<'PYTHON'
import pathlib, sys, zipfile

draft = pathlib.Path(sys.argv[1])
(draft / "tensorrt").mkdir()
(wheel,) = draft.glob("*.whl")
with zipfile.ZipFile(wheel) as archive:
    for member in map(pathlib.PurePosixPath, archive.namelist()):
        if member.name in ("__init__.py", "tensorrt.so"):
            (draft / "tensorrt" / member.name).write_bytes(archive.read(str(member)))
wheel.unlink()
PYTHON
    for needed in $(objdump -p "$draft/tensorrt/tensorrt.so" | awk '/NEEDED +lib(nv|cu)/ {print $2}'); do
        nm -D --undefined-only "$draft/tensorrt/tensorrt.so" |
            awk '$1 == "U" && $2 !~ /@|^_?Py/ {print "void *" $2 "(void) { return 0; }"}' |
            cc -shared -fPIC -x c - -Wl,-soname,"$needed" -o "$draft/tensorrt/$needed"
    done
    mv "$draft" "$home"
}

command -v micromamba >/dev/null || exit 0
set +e # without these, only their own tests skip
(
    set -e
    old_python 3.6 'onnx==1.11.*' 'onnxruntime==1.10.*'
    old_python 3.8 'onnx==1.13.*' 'onnxruntime==1.14.*'
    # pip finds no 8.2. 8.4 is the last with numbered bindings alone, as 8.2 has.
    old_bindings 8.4 3.6 nvidia-tensorrt==8.4.1.5
    old_bindings 8.5 3.8 tensorrt==8.5.3.1
    old_bindings 8.6 3.8 tensorrt-bindings==8.6.1
)
exit 0
