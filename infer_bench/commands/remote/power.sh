#!/usr/bin/env bash
# Sets a Jetson's power mode and clocks, prints "ready", and undoes both when its input closes.
# The kernel closes that however the sweep ends, so this works even after a SIGKILL.
#
# Usage: power.sh STATUS_FILE MODE_BEFORE MODE_WANTED MAX_CLOCKS   (the last three may be empty)
set -uo pipefail
trap '' INT TERM HUP QUIT PIPE
status_file=$1 before=$2 wanted=$3 max_clocks=$4
PATH=$PATH:/usr/sbin
saved=$(mktemp -d) || exit 1
mode_changed='' clocks_changed=''

complain() { echo "infer-bench: $*" >&2; return 1; }

privileged() {
    [[ $(id -u) == 0 ]] || set -- sudo -n "$@"
    "$@" >/dev/null
}

clocks() { privileged jetson_clocks "$@" </dev/null; }
in_mode() { grep -Eq "pmode:0*$1([^0-9]|\$)" "$status_file"; }

set_mode() {
    in_mode "$1" && return
    # Some changes make nvpmodel offer to reboot, and its exit status does not say what it did.
    privileged nvpmodel -m "$1" <<<no
    in_mode "$1"
}

apply() {
    clocks --store "$saved/before" || complain "jetson_clocks cannot save the present clocks" || return
    if [[ -n $wanted && $wanted != "$before" ]]; then
        mode_changed=yes
        set_mode "$wanted" || complain "nvpmodel did not switch to mode $wanted, which may need a" \
            "reboot. Run sudo nvpmodel -m $wanted yourself, then drop --power-mode" || return
    fi
    [[ -n $max_clocks ]] || return 0
    clocks --store "$saved/unpinned" || complain "jetson_clocks cannot save the clocks" || return
    clocks_changed=yes
    clocks || complain "jetson_clocks failed. Drop --max-clocks"
}

# In reverse: the mode cannot change under pinned clocks, and changing it resets their limits.
restore() {
    local failed=0
    [[ -z $clocks_changed ]] || clocks --restore "$saved/unpinned" || failed=1
    if [[ -n $mode_changed ]]; then
        set_mode "$before" && clocks --restore "$saved/before" || failed=1
    fi
    ((failed == 0)) || complain "could not restore the board. Run:" \
        "${before:+sudo nvpmodel -m $before; }sudo jetson_clocks --restore $saved/before" || return
    rm -rf "$saved"
}

if apply; then
    echo ready
    while read -r _; do :; done
    restore
else
    restore
    exit 1
fi
