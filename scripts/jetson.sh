#!/usr/bin/env bash
# Sweeps a bundle on a Jetson or another board. See --help and docs/boards.md.
# The script itself is in the package, so that `sweep --host` has it in any install.
exec bash "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../infer_bench/commands/remote/board.sh" "$@"
