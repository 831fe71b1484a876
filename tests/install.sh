#!/usr/bin/env bash
# Installs the committed agent with `cargo install --git`, and traces a program with the probe inside it.
# Usage: install.sh [BINARIES]
# shellcheck source=tests/common.sh
source "$(dirname "$0")/common.sh"
cd "$work"

cargo install --quiet --locked --git "file://$repository" --root "$work/installed" tegralens-agent
agent[0]=$work/installed/bin/tegralens-agent
trace_mock_program cc
echo "ok the installed agent traces a program"
