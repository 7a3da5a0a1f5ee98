#!/usr/bin/env bash
# Get ONNX Runtime with the oneDNN (MKL-DNN) provider, which PyPI's wheel lacks.
#
# Usage: [MIRROR=URL] [KEYRING=FILE] scripts/get-ort-dnnl.sh DIR
#
# Unpacks Debian 13's build, with its Python and C library, into DIR. It needs apt and
# dpkg but not root, and installs nothing on the system. MIRROR defaults to the Debian
# mirror that apt uses; on Ubuntu, set it, and give a KEYRING with Debian 13's keys.
#
# The build is ONNX Runtime 1.21: it loads IR version 10 and opset 22 at most. Its provider
# ignores ReduceMean's axes from opset 18 on, so pool with GlobalAveragePool.
set -euo pipefail

die() { echo "get-ort-dnnl: $*" >&2; exit 1; }

[[ $# -eq 1 && -n $1 && $1 != -* ]] || { echo "usage: [MIRROR=URL] [KEYRING=FILE] $0 DIR" >&2; exit 2; }
command -v apt-get >/dev/null || die "this needs apt and dpkg (Debian or a derivative)"
arch=$(dpkg --print-architecture)
[[ $arch == amd64 || $arch == arm64 ]] || die "this is for amd64 and arm64, not $arch"
keyring=${KEYRING:-/usr/share/keyrings/debian-archive-keyring.gpg}
[[ -r $keyring ]] || die "cannot read $keyring: install debian-archive-keyring, or set KEYRING"
# shellcheck disable=SC2016  # apt expands $(REPO_URI)
mirror=${MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
[[ -n $mirror ]] || die "apt knows no Debian mirror: run apt-get update, or set MIRROR"
dir=$(realpath -m -- "$1")
[[ $dir != *[:,\;]* ]] || die "DIR cannot hold a colon, comma or semicolon: $dir"
[[ ! -e $dir || -z $(ls -A "$dir") || -e $dir/.ort-dnnl ]] || die "$dir is not empty"
mkdir -p "$dir/bin"
touch "$dir/.ort-dnnl"

# An apt state with nothing installed, so that every dependency is downloaded.
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
chmod 755 "$state"
mkdir -p "$state"/{empty,lists/partial,archives/partial}
touch "$state/status"
echo "deb [arch=$arch signed-by=$(realpath "$keyring")] $mirror trixie main" >"$state/sources.list"
# The system's proxy settings apply; its hooks, which write to system caches, do not.
cat >"$state/apt.conf" <<CONF
#clear APT::Update;
Dir::Etc { SourceList "$state/sources.list"; SourceParts "$state/empty"; };
Dir::Etc { Preferences "$state/status"; PreferencesParts "$state/empty"; };
Dir::State { Lists "$state/lists"; status "$state/status"; extended_states "$state/auto"; };
Dir::Cache "$state";
Dir::Cache::Archives "$state/archives";
APT::Default-Release "";
Debug::NoLocking "true";
CONF
apt-get -c "$state/apt.conf" -qq --error-on=any update
apt-get -c "$state/apt.conf" -qq --download-only --no-install-recommends install \
    python3-onnxruntime python3-numpy python3-onnx
rm -rf "$dir/root"
for deb in "$state"/archives/*.deb; do dpkg-deb -x "$deb" "$dir/root"; done
# ONNX Runtime looks for its providers beside the Python extension.
ln -srf "$dir"/root/usr/lib/*-linux-gnu/libonnxruntime_providers_*.so \
    "$dir/root/usr/lib/python3/dist-packages/onnxruntime/capi/"

# Debian 13's own loader runs its Python, so the host's glibc may be older.
cat >"$dir/bin/python" <<'WRAPPER'
#!/bin/sh
self=$(readlink -f -- "$0")
usr=${self%/bin/python}/root/usr
for loader in "$usr"/lib/*-linux-gnu/ld-linux-*; do lib=${loader%/*}; done
unset PYTHONHOME
export PYTHONNOUSERSITE=1
exec "$loader" --inhibit-cache --library-path "$lib:$lib/blas:$lib/lapack" \
    --argv0 "$usr/bin/python3" "$usr/bin/python3" "$@"
WRAPPER
chmod +x "$dir/bin/python"

# Debian's build prints a harmless "Schema error" for every operator; show other errors only.
errors() { grep -v -e '^Schema error' -e '^$' "$state/stderr" || true; }
"$dir/bin/python" - 2>"$state/stderr" <<'CHECK' || die "the provider did not run a convolution: $(errors)"
import numpy as np
import onnxruntime as ort
from onnx import parser

model = parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
    check (float[1,3,8,8] x, float[4,3,3,3] w) => (float[1,4,6,6] y) { y = Conv(x, w) }""")
options = ort.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
session = ort.InferenceSession(model.SerializeToString(), options, ["DnnlExecutionProvider"])
assert session.get_providers()[0] == "DnnlExecutionProvider", session.get_providers()
feed = {i.name: np.ones(i.shape, np.float32) for i in session.get_inputs()}
np.testing.assert_allclose(session.run(None, feed)[0], 27, rtol=1e-5)
print(f"ONNX Runtime {ort.__version__} ran a convolution on oneDNN. Use:")
CHECK
printf '  --engine ort-dnnl:python=%q\n' "$dir/bin/python"
