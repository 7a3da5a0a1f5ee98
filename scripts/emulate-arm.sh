#!/usr/bin/env bash
# Run a command on an emulated arm64 Debian 13. Outputs there are ARM's; times mean nothing.
#
# Usage, as root on x86-64 Linux with mmdebstrap: scripts/emulate-arm.sh DIR COMMAND...
#
# The first run makes the system in DIR. The command starts in this checkout, which is read-only
# at /checkout; DIR/work is /work. QEMU_CPU is the CPU: neoverse-n1, the default, has the features
# of a Raspberry Pi 5, and neoverse-v1 adds BF16, I8MM and SVE. MIRROR replaces Debian's own.
# Until a reboot, DIR's qemu runs every arm64 program on this machine. To end that sooner:
#   echo -1 > /proc/sys/fs/binfmt_misc/emulate-arm
set -euo pipefail

die() { echo "emulate-arm: $*" >&2; exit 1; }
bootstrap() { mmdebstrap --mode=root "${@:2}" trixie "$1" ${MIRROR:+"$MIRROR"}; }

# Debian 12's qemu shows the host's x86 /proc/cpuinfo, on which ONNX Runtime crashes.
get_qemu() {
    bootstrap "$dir/qemu" --variant=extract --include=qemu-user
    mv "$dir/qemu/usr/bin/qemu-aarch64" "$dir/"
    rm -r "$dir/qemu"
}

register_qemu() {
    local formats=/proc/sys/fs/binfmt_misc
    # An ELF header whose machine, at byte 18, is 0xb7.
    local header='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'
    local mask='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
    [[ -e $formats/register ]] || mount -t binfmt_misc binfmt_misc $formats
    [[ -e $formats/emulate-arm ]] ||
        printf '%s' ":emulate-arm:M::$header:$mask:$dir/qemu-aarch64:POF" >$formats/register
}

make_system() {
    bootstrap "$dir" --variant=apt --architectures=arm64 --skip=check/empty,check/qemu \
        --include=python3,python3-venv,ca-certificates
    # So that pip trusts what this machine trusts, such as a proxy.
    [[ ! -r $certificates ]] || cp $certificates "$dir$certificates"
    mkdir -p "$dir/work" "$dir/checkout"
}

(($# >= 2)) || die "usage: emulate-arm.sh DIR COMMAND..."
((UID == 0)) || die "run this as root: it mounts folders and calls chroot"
dir=$(realpath -m -- "$1")
shift
checkout=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
certificates=/etc/ssl/certs/ca-certificates.crt
export QEMU_CPU=${QEMU_CPU:-neoverse-n1}

if [[ ! -d $dir/checkout ]]; then
    command -v mmdebstrap >/dev/null || die "mmdebstrap is missing. Run: apt install mmdebstrap"
    mkdir -p "$dir"
    [[ -z $(ls -A "$dir") ]] || die "$dir is not empty, and holds no finished system. Give a new folder"
    get_qemu
    register_qemu
    make_system
fi
register_qemu

# The mounts are private to the command, and end with it.
# shellcheck disable=SC2016  # the inner shell expands these
exec unshare --mount bash -ec '
    for folder in /proc /sys /dev; do mount --rbind $folder "$1$folder"; done
    mount --bind -o ro "$2" "$1/checkout"
    exec chroot "$1" "${@:3}"' - "$dir" "$checkout" \
    env -i -C /checkout QEMU_CPU="$QEMU_CPU" HOME=/root LANG=C.UTF-8 PATH=/usr/bin:/usr/sbin \
    PIP_CERT=$certificates "$@"
