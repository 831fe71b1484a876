#!/usr/bin/env bash
# How long `tegralens deploy` takes over loopback, beside scp of the same file and one command over ssh.
# Needs deploy/package.sh's files, and what machine.sh needs.
# shellcheck source=tests/system/lib/machine.sh
source "$(dirname "$0")/../system/lib/machine.sh"
tar -xzf "$repository"/dist/tegralens-[0-9]*.tar.gz --strip-components=1
deploy() { ./tegralens deploy -F ssh_config easy@board "$@"; }
by_hand() { scp -F ssh_config "tegralens-agent-$(uname -m)" easy@board:agent && ssh -F ssh_config easy@board sudo ./agent --version; }
timed() {
    local started_us=${EPOCHREALTIME/./}
    "${@:2}" >output 2>&1 || { cat output >&2 && exit 1; }
    echo $(((${EPOCHREALTIME/./} - started_us) / 1000)) >>"$1"
}

for _ in 1 2 3 4 5; do
    timed baseline by_hand
    timed first deploy
    timed again deploy
    timed removal deploy --uninstall --purge
done
echo "Milliseconds of 5 runs; the target is 10000."
for name in baseline first again removal; do
    printf '%-9s %s\n' $name "$(sort -n $name | xargs)"
done
stat -c '%s bytes: %n (the target is 5242880)' tegralens-agent-aarch64
