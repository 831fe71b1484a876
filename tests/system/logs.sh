#!/usr/bin/env bash
# Checks the import against tegrastats logs that users published. The directory has them, and their expected.json in the
# form of tests/data/tegrastats. Usage: logs.sh DIRECTORY
set -euo pipefail
TEGRALENS_LOGS=$(realpath "${1:?name the directory with the logs}")
export TEGRALENS_LOGS
cd "$(dirname "$0")/../.."
cargo test --workspace --test e2e -- --ignored tegrastats::
