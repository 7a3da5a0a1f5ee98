#!/usr/bin/env bash
# Build ONNX Runtime 1.21 with the Arm Compute Library (ACL) provider, from Debian 13's sources.
#
# Usage, as root on Debian 13: [JOBS=N] scripts/get-ort-acl.sh DIR
#
# On arm64 it makes DIR a venv. On x86-64 it only cross-compiles DIR/wheel: copy that folder into
# DIR on the board, and run the same command there. On another system, use a Debian 13 container.
# It installs packages with apt. A second run resumes the build, and DIR/src can then be deleted.
set -euo pipefail

die() { echo "get-ort-acl: $*" >&2; exit 1; }
apt_install() { DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"; }

get_sources() {
    local arm_packages=(
        libarm-compute-dev libcpuinfo-dev libflatbuffers-dev libonnx-dev libprotobuf-dev
        libdlpack-dev libpython3-dev libre2-dev libhowardhinnant-date-dev libboost-dev
    )
    dpkg --add-architecture arm64
    apt-get update -qq
    apt_install cmake dpkg-dev flatbuffers-compiler g++-aarch64-linux-gnu \
        libeigen3-dev libmsgsl-dev libsafeint-dev ninja-build nlohmann-json3-dev pkgconf \
        protobuf-compiler python3-numpy python3-numpy-dev python3-packaging python3-pybind11 \
        python3-setuptools python3-wheel xz-utils "${arm_packages[@]/%/:arm64}"
    [[ ! -e $src/unpacked ]] || return 0
    rm -rf "$src"
    mkdir -p "$src"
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
    touch "$src/unpacked"
}

build_wheel() {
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
        -Deigen_SOURCE_PATH=/usr/include/eigen3 -Donnxruntime_USE_PREINSTALLED_EIGEN=ON \
        -Donnxruntime_BUILD_UNIT_TESTS=OFF -Donnxruntime_ENABLE_PYTHON=ON \
        -Donnxruntime_DISABLE_ABSEIL=ON -Donnxruntime_USE_FULL_PROTOBUF=ON \
        -Donnxruntime_ENABLE_CPUINFO=ON -Donnxruntime_DISABLE_ML_OPS=ON \
        -Donnxruntime_USE_ACL=ON -Donnxruntime_ACL_HOME="$src/acl"
    cmake --build "$src/build" --parallel "$jobs" --target onnxruntime_pybind11_state
}

dir=$(realpath -m -- "$1"); src=$dir/src; jobs=${JOBS:-2}
get_sources
build_wheel
