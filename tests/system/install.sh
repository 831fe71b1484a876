#!/usr/bin/env bash
# Installs the committed app and agent with `cargo install --git`. Outside the checkout, the one records the other, which
# traces a program with the probe inside it. Usage: install.sh BINARIES [FLAG OF CARGO INSTALL…]
# shellcheck source=tests/system/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
cd "$work"

install=(cargo install --quiet --locked --git "file://$repository" --root installed --target-dir target "${@:2}")
"${install[@]}" tegralens-agent
bin=$work/installed/bin
# The app links the agent's library but never loads a probe, so a second one need not be built.
TEGRALENS_PROBE_FILE=$repository/tests/system/install.sh "${install[@]}" tegralens
agent[0]=$bin/tegralens-agent
trace_mock_program cc
echo "ok the installed app records what the installed agent traces"
