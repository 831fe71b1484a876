#!/usr/bin/env bash
# Checks the sensors against files that users published from real boards. tests/e2e/dumps.rs names the files.
# Usage: dumps.sh DIRECTORY
set -euo pipefail
TEGRALENS_DUMPS=$(realpath "${1:?name the directory with the dumps}")
export TEGRALENS_DUMPS
cd "$(dirname "$0")/../.."
cargo test --workspace --test e2e -- --ignored dumps::
