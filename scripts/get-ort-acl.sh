#!/usr/bin/env bash
# Build ONNX Runtime with the Arm Compute Library (ACL) provider, on an aarch64 board.
# NOT YET RUN ON HARDWARE: the versions and flags come from the projects' docs and sources.
#
# Usage: [PYTHON=python3] [JOBS=N] scripts/get-ort-acl.sh DIR
#
# Makes DIR a venv. It needs git, g++ 10 or later, and Python 3.10 to 3.13 with its headers
# (apt install git g++ python3-dev python3-venv). Expect hours; a second run resumes the
# build. DIR/src can be deleted afterwards, but DIR cannot be moved.
set -euo pipefail

# Current releases have dropped the provider. It includes ACL's private headers, so ACL
# has to be a source tree, at the version that ONNX Runtime's build guide names.
ort_tag=v1.21.0
acl_tag=v24.07
# The commit in this release's cmake/deps.txt, whose archive no longer matches its checksum.
eigen_commit=1d8b82b0740839c0de7f1242a3585e3390ff5f33

die() { echo "get-ort-acl: $*" >&2; exit 1; }

checkout() { # URL REVISION FOLDER
    [[ ! -e $3.done || ! -d $3 ]] || return 0
    git init -q "$3"
    git -C "$3" fetch --depth 1 "$1" "$2"
    git -C "$3" checkout -qf FETCH_HEAD
    touch "$3.done"
}

[[ $# -eq 1 && -n $1 && $1 != -* ]] || { echo "usage: [PYTHON=python3] [JOBS=N] $0 DIR" >&2; exit 2; }
[[ $(uname -sm) == "Linux aarch64" ]] || die "run this on aarch64 Linux, not on $(uname -sm)"
python=${PYTHON:-python3}
for tool in git gcc g++ "$python"; do command -v "$tool" >/dev/null || die "$tool is missing"; done
# ONNX Runtime checks for 9, but its BF16 kernels need 10, which shows only after ACL is built.
compiler=$(g++ -dumpversion)
((${compiler%%.*} >= 10)) ||
    die "g++ $compiler is too old: install g++-10 or later, and put it first on PATH as gcc and g++"
"$python" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 13))' ||
    die "ONNX Runtime $ort_tag needs Python 3.10 to 3.13: set PYTHON"
[[ -e $("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ||
    die "Python's headers are missing: install python3-dev"
dir=$(realpath -m -- "$1")
[[ $dir != *[[:space:]:,\;]* ]] || die "DIR cannot hold a space, colon, comma or semicolon: $dir"
[[ ! -e $dir || -z $(ls -A "$dir") || -e $dir/.ort-acl ]] || die "$dir is not empty"
# Allow each compiler 2 GiB: boards run out of memory before they run out of cores.
jobs=$(($(getconf _PHYS_PAGES) * $(getconf PAGESIZE) / 2 ** 31))
jobs=${JOBS:-$((jobs < 1 ? 1 : jobs < $(nproc) ? jobs : $(nproc)))}
[[ $jobs =~ ^[1-9][0-9]*$ ]] || die "JOBS must be a positive number, not $jobs"

src=$dir/src
mkdir -p "$src"
touch "$dir/.ort-acl"
"$python" -m venv "$dir"
export PATH=$dir/bin:$PATH
# CMake 4 refuses some of this release's dependencies.
python -m pip install 'cmake>=3.28,<4' ninja scons 'numpy>=2' packaging 'setuptools<80' wheel onnx
checkout https://github.com/ARM-software/ComputeLibrary.git "$acl_tag" "$src/acl"
checkout https://github.com/microsoft/onnxruntime.git "$ort_tag" "$src/ort"
checkout https://gitlab.com/libeigen/eigen.git "$eigen_commit" "$src/eigen"

# multi_isa builds the FP16 and SVE kernels too, and picks among them at run time.
scons -C "$src/acl" -j "$jobs" os=linux build=native arch=armv8a multi_isa=1 \
    neon=1 opencl=0 examples=0 Werror=0
cp "$src"/acl/build/libarm_compute{,_graph}.so "$dir/lib/"

# The provider's CMake file takes its linker search path from LD_LIBRARY_PATH.
LD_LIBRARY_PATH=$dir/lib python "$src/ort/tools/ci_build/build.py" \
    --build_dir "$src/build" --config Release --update --build --build_wheel --skip_tests \
    --parallel "$jobs" --cmake_generator Ninja --compile_no_warning_as_error --allow_running_as_root \
    --use_acl --acl_home "$src/acl" --acl_libs "$dir/lib" \
    --cmake_extra_defines onnxruntime_BUILD_UNIT_TESTS=OFF \
    "CMAKE_BUILD_RPATH=$dir/lib" "FETCHCONTENT_SOURCE_DIR_EIGEN=$src/eigen"
python -m pip install --force-reinstall "$src"/build/Release/dist/onnxruntime_acl-*.whl

cd "$src"
python - <<'CHECK' || die "the ACL provider did not run a convolution"
import json
from pathlib import Path

import numpy as np
import onnxruntime as ort
from onnx import numpy_helper, parser

model = parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
    check (float[1,3,8,8] x) => (float[1,4,6,6] y) { y = Conv<kernel_shape = [3, 3]>(x, w) }""")
model.graph.initializer.append(numpy_helper.from_array(np.ones((4, 3, 3, 3), np.float32), "w"))
options = ort.SessionOptions()
options.enable_profiling = True
session = ort.InferenceSession(model.SerializeToString(), options, ["ACLExecutionProvider"])
np.testing.assert_allclose(session.run(None, {"x": np.ones((1, 3, 8, 8), np.float32)})[0], 27, rtol=1e-4)
events = json.loads(Path(session.end_profiling()).read_text())
used = {event.get("args", {}).get("provider") for event in events} - {None}
assert "ACLExecutionProvider" in used, f"ran on {used}"
print(f"ONNX Runtime {ort.__version__} ran a convolution on ACL. Use:")
CHECK
printf '  --engine ort-acl:python=%q\n' "$dir/bin/python"
