#!/usr/bin/env bash
# Build ONNX Runtime 1.21 with the Arm Compute Library (ACL) provider, from Debian 13's sources.
#
# Usage, as root on Debian 13: [JOBS=N] scripts/get-ort-acl.sh DIR
#
# On arm64 it makes DIR a venv. On x86-64 it only cross-compiles DIR/onnxruntime: copy that folder
# into DIR on the board, and run the same command there. On another system, use a container.
# It installs packages with apt. A second run resumes the build, and DIR/src can then be deleted.
set -euo pipefail

die() { echo "get-ort-acl: $*" >&2; exit 1; }
apt_install() { DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"; }

get_sources() {
    local arm_packages=(
        libarm-compute-dev libcpuinfo-dev libflatbuffers-dev libonnx-dev libprotobuf-dev
        libdlpack-dev libpython3-dev libre2-dev libhowardhinnant-date-dev libboost-dev
    )
    apt_install cmake dpkg-dev flatbuffers-compiler g++-aarch64-linux-gnu \
        libeigen3-dev libmsgsl-dev libsafeint-dev ninja-build nlohmann-json3-dev pkgconf \
        protobuf-compiler python3-numpy python3-numpy-dev python3-packaging python3-pybind11 \
        python3-setuptools python3-wheel xz-utils "${arm_packages[@]/%/:arm64}"
    [[ ! -e $src/unpacked ]] || return 0
    rm -rf "$src"
    mkdir -p "$src"
    touch "$src/.ort-acl"
    # The provider includes four private headers of ACL, which only the source package has.
    (cd "$src" && apt-get source -qq onnxruntime arm-compute-library) ||
        die "apt has no sources: add deb-src to the Types of /etc/apt/sources.list.d/debian.sources"
    mv "$src"/onnxruntime-1.21* "$src/ort"
    mv "$src"/arm-compute-library-* "$src/acl"
    # Most of the compiler's time would go on reading these headers again for each file.
    cat >> "$src/ort/cmake/CMakeLists.txt" <<'CMAKE'
foreach(part providers optimizer framework)
  target_precompile_headers(onnxruntime_${part} PRIVATE <core/framework/op_kernel.h>)
endforeach()
CMAKE
    # Debian's libonnx registers its operators itself. A second time prints an error for each.
    sed -i '/^ *RegisterOnnxOperatorSetSchema();/d' "$src/ort/onnxruntime/core/session/environment.cc"
    touch "$src/unpacked"
}

compile() {
    local arm=aarch64-linux-gnu
    # The provider's CMake file takes its linker search path from LD_LIBRARY_PATH.
    LD_LIBRARY_PATH=/usr/lib/$arm PKG_CONFIG_PATH=/usr/lib/$arm/pkgconfig \
        cmake -S "$src/ort/cmake" -B "$src/build" -G Ninja \
        --compile-no-warning-as-error -Wno-dev \
        -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
        -DCMAKE_C_COMPILER=$arm-gcc -DCMAKE_CXX_COMPILER=$arm-g++ \
        -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG -w" \
        -DFETCHCONTENT_FULLY_DISCONNECTED=ON -DPYTHON_VERSION=3.13 \
        -DPython_EXECUTABLE=/usr/bin/python3 -DONNX_CUSTOM_PROTOC_EXECUTABLE=/usr/bin/protoc \
        -Donnxruntime_USE_PREINSTALLED_EIGEN=ON \
        -Donnxruntime_BUILD_UNIT_TESTS=OFF -Donnxruntime_ENABLE_PYTHON=ON \
        -Donnxruntime_DISABLE_ABSEIL=ON -Donnxruntime_USE_FULL_PROTOBUF=ON \
        -Donnxruntime_ENABLE_CPUINFO=ON -Donnxruntime_DISABLE_ML_OPS=ON \
        -Donnxruntime_USE_ACL=ON -Donnxruntime_ACL_HOME="$src/acl"
    cmake --build "$src/build" --parallel "$jobs" --target onnxruntime_pybind11_state
    cp -rL "$src/build/onnxruntime" "$src/package"
    printf 'package_name = "onnxruntime"\n__version__ = "1.21.0"\n' \
        >"$src/package/capi/build_and_package_info.py"
    mv "$src/package" "$dir/onnxruntime"
}

make_venv() {
    apt_install python3-venv python3-numpy libarm-compute43 libcpuinfo0 libonnx1t64 libre2-11
    /usr/bin/python3 -m venv --without-pip --system-site-packages "$dir"
    local packages=$dir/lib/python3.13/site-packages
    ln -sfn "$dir/onnxruntime" "$packages/onnxruntime"
    mkdir -p "$packages/onnxruntime-1.21.0.dist-info"
    printf 'Metadata-Version: 2.1\nName: onnxruntime\nVersion: 1.21.0\n' \
        >"$packages/onnxruntime-1.21.0.dist-info/METADATA"
    (cd / && "$dir/bin/python" -c 'import onnxruntime
assert "ACLExecutionProvider" in onnxruntime.get_available_providers()') ||
        die "the build in $dir/onnxruntime has no working ACL provider. Delete it, and run this again"
    printf 'Use: --engine ort-acl:python=%q\n' "$dir/bin/python"
}

[[ $# -eq 1 && -n $1 && $1 != -* ]] || { echo "usage: [JOBS=N] $0 DIR" >&2; exit 2; }
grep -qs '^13\b' /etc/debian_version || die "run this on Debian 13, or in a container of it"
((EUID == 0)) || die "run this as root: it installs packages with apt"
dir=$(realpath -m -- "$1") src=$dir/src
[[ $dir != *[[:space:]:,\;]* ]] || die "DIR cannot hold a space, colon, comma or semicolon: $dir"
[[ ! -e $dir || -z $(ls -A "$dir") || -e $src/.ort-acl || -d $dir/onnxruntime/capi ]] ||
    die "$dir is not empty"
# Allow each compiler 2 GiB: boards run out of memory before they run out of cores.
jobs=$(($(getconf _PHYS_PAGES) * $(getconf PAGESIZE) / 2 ** 31))
jobs=${JOBS:-$((jobs < 1 ? 1 : jobs < $(nproc) ? jobs : $(nproc)))}
[[ $jobs =~ ^[1-9][0-9]*$ ]] || die "JOBS must be a positive number, not $jobs"

dpkg --add-architecture arm64
apt-get update -qq
if [[ ! -d $dir/onnxruntime ]]; then
    get_sources
    compile
fi
if [[ $(dpkg --print-architecture) == arm64 ]]; then
    make_venv
else
    echo "Copy $dir/onnxruntime into an empty DIR on the board, and run this there."
fi
