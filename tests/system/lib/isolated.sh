# shellcheck shell=bash
# Sourced, in place of common.sh, by the scripts that need a network. It needs root. The script starts again in
# namespaces of its own, so that nothing that it sends or starts gets out, or outlasts it.
if [[ ${TEGRALENS_ISOLATED-} != "$0" ]]; then
    TEGRALENS_ISOLATED=$0 exec unshare --net --mount --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi
# shellcheck source=tests/system/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
mount -t tmpfs run /run
ip link set lo up
cd "$work" || exit
