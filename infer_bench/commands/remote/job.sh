#!/usr/bin/env bash
# The host's side of `sweep --host`. This text is sent with each call, so nothing is installed.
#
# Usage: job.sh FOLDER ID VERB [ARGUMENT...]
#
# FOLDER/jobs/ID holds the package, the bundle, the run and its log. FOLDER/engines and
# FOLDER/venv outlast the jobs. A job is running for as long as its lock is held.
set -euo pipefail
folder=$1
[[ $folder == /* ]] || folder=$HOME/${folder#\~/}
job=$folder/jobs/$2

fail() { echo "$*" >&2; exit 1; }
running() { ! flock -s -n "$job/lock" true; }

job_state() {
    local tool
    [[ $(uname) == Linux ]] || fail "it runs $(uname), and --host needs Linux"
    for tool in tar flock setsid; do command -v "$tool" >/dev/null || fail "it lacks $tool. Install that"; done
    [[ -d $job ]] || { echo absent; return; }
    if running; then echo running; else cat "$job/status" 2>/dev/null || echo stopped; fi
    cat "$job/flags.json"
}

job_receive() {
    mkdir -p "$folder/jobs"
    mkdir -m 700 "$job.part"
    trap 'rm -rf "$job.part"' EXIT
    tar -x -m --no-same-owner -f - -C "$job.part" # -m: a board's clock is often wrong
    [[ -f $job.part/flags.json ]] || fail "the copy was cut off" # it is sent last
    mv "$job.part" "$job"
}

job_start() {
    exec 9>"$job/lock"
    flock -w 2 9 || return 0 # someone else has just started it
    rm -f "$job/status"
    # In a session of its own and off the connection's streams, so that it outlives them.
    # shellcheck disable=SC2016
    setsid bash -c 'trap : TERM; "${@:2}"; echo $? >"$1"' job "$job/status" \
        bash "$job/infer_bench/commands/remote/board.sh" "$job/bundle" "--venv=$folder/venv" \
        "--workdir=$folder" "--out=$job/run" --resume "$@" </dev/null >/dev/null 2>"$job/log" &
    echo $! >"$job/pid"
}

job_follow() { # BYTES_SEEN
    flock -s "$job/lock" true &
    tail -c "+$(($1 + 1))" -f -s 0.5 "--pid=$!" "$job/log"
}

job_stop() {
    running || return 0
    kill -TERM -- "-$(cat "$job/pid")"
    flock -s -w 60 "$job/lock" true || fail "the sweep has not stopped yet"
}

# The run, and the manifests by which the caller picks that run's engines.
job_results() {
    cd "$folder"
    shopt -s nullglob
    local file files=()
    for file in "jobs/${job##*/}"/run/{run.json,records.jsonl} engines/*/manifest.json; do
        [[ ! -f $file ]] || files+=("$file")
    done
    tar -c -f - -T /dev/null "${files[@]}"
}

job_engines() { tar -c -f - -C "$folder/engines" -- "$@"; }
job_remove() { rm -rf "$job"; }

"job_$3" "${@:4}"
