#!/usr/bin/env bash
# Installs the committed app and agent with `cargo install --git`. Outside the checkout, the one records the other, which
# traces a program with the probe inside it. Usage: install.sh BINARIES [FLAG OF CARGO INSTALL…]
# shellcheck source=tests/common.sh
source "$(dirname "$0")/common.sh"
cd "$work"

cargo install --quiet --locked --git "file://$repository" --root installed --target-dir target "${@:2}" tegralens-agent tegralens
bin=$work/installed/bin
agent[0]=$bin/tegralens-agent
trace_mock_program cc
echo "ok the installed app records what the installed agent traces"
