#!/usr/bin/env bash
# Checks the release files, and has dpkg install, upgrade and remove the packages on a real systemd.
# Needs deploy/package.sh's files, what machine.sh needs, man and desktop-file-validate.
# shellcheck source=tests/system/lib/machine.sh
source "$(dirname "$0")/lib/machine.sh"
dist=$repository/dist architecture=$(dpkg --print-architecture)
(cd "$dist" && sha256sum --quiet --check SHA256SUMS)
expect "there are six files" "$(wc -l <"$dist/SHA256SUMS")" 6
copy_to_board "$dist"/tegralens-agent_*_"$architecture".deb /root/agent.deb
copy_to_board "$dist"/tegralens_*_"$architecture".deb /root/app.deb
dpkg_on_board() { on_board dpkg "$@" >/dev/null; }
program_of_service() { on_board readlink "/proc/$(on_board systemctl show --value -p MainPID tegralens-agent)/exe"; }

tar -xzf "$dist"/tegralens-agent-*-"$(uname -m)"-linux.tar.gz --strip-components=1
copy_to_board tegralens-agent /root/tegralens-agent
copy_to_board tegralens /root/tegralens
on_board /root/tegralens-agent install
ticket=$(on_board tegralens-agent ticket)
# shellcheck disable=SC2016 # The board's shell expands it.
command_of_board() { on_board sh -c 'readlink -f "$(command -v tegralens)"'; }
expect "the tarball installs itself" "$(program_of_service; command_of_board)" $'/usr/local/bin/tegralens-agent\n/usr/local/libexec/tegralens'

dpkg_on_board --install /root/agent.deb
expect "the agent's package has tegralens" "$(command_of_board)" /usr/libexec/tegralens
dpkg_on_board --install /root/app.deb
expect "and the one with a window goes first" "$(command_of_board)" /usr/lib/tegralens/tegralens
expect "the package takes over" "$(program_of_service; on_board tegralens-agent ticket)" "/usr/bin/tegralens-agent"$'\n'"$ticket"
expect "systemd has nothing to say of the units" "$(on_board systemd-analyze verify --man=no tegralens-{agent,counters,watch}.service 2>&1)" ""
on_board systemd-analyze security tegralens-agent.service 2>/dev/null | tail -n 1 || true
expect "they use only what systemd 237 has" \
    "$(sed -n 's/^\([A-Za-z]*\)=.*/\1/p' tegralens-{agent,counters,watch}.service | grep -vwFf <(awk '!/^#/ && $1 <= 237 { $1 = ""; print }' "$repository/tests/data/fixtures/systemd-directives.txt" | xargs -n 1))" ""

on_board tegralens record "$ticket" --output /root/run.mcap --duration 1s
on_board tegralens report /root/run.mcap | grep '^  memory\.used '
expect "the app has the board's agent" "$(on_board cat /usr/lib/tegralens/tegralens-agent-aarch64 | sha256sum)" "$(sha256sum <"$dist/aarch64/tegralens-agent")"
share=$work/board/usr/share
desktop-file-validate "$share/applications/tegralens.desktop"
test -s "$share/icons/hicolor/scalable/apps/tegralens.svg"
for program in tegralens tegralens-agent; do
    expect "$program has the package's version" "$(on_board $program --version)" "$program $(dpkg-deb --field "$dist/${program}_"*_"$architecture".deb Version)"
    expect "and completions" "$(bash -c "source $share/bash-completion/completions/$program; complete -p $program" | wc -l)" 1
done
man -l "$share/man/man1/tegralens-deploy.1.gz" | grep -- --uninstall >/dev/null
man -l "$share/man/man1/tegralens-agent-serve.1.gz" | grep -- --prometheus >/dev/null

dpkg-deb --extract "$dist"/tegralens_*_"$architecture".deb laptop
laptop/usr/lib/tegralens/tegralens deploy -F ssh_config easy@board 2>&1 | grep "from a package, which deploy leaves"
fails_with "sudo apt remove tegralens-agent" laptop/usr/lib/tegralens/tegralens deploy -F ssh_config --uninstall easy@board

on_board sed -i 's/^rate = 10/rate = fast/' /etc/tegralens/agent.conf
dpkg_on_board --install /root/agent.deb 2>&1 | grep "agent.conf, line 7: rate cannot be"
on_board sed -i 's/^rate = fast/rate = 20/' /etc/tegralens/agent.conf
dpkg_on_board --install /root/agent.deb
fails_with "no agent is running" on_board tegralens-agent ticket
fails_with "belongs to the service" on_board tegralens-agent serve
on_board systemctl start tegralens-agent
dpkg_on_board --install /root/agent.deb
expect "an upgrade keeps the key" "$(program_of_service; on_board tegralens-agent ticket)" "/usr/bin/tegralens-agent"$'\n'"$ticket"

dpkg_on_board --remove tegralens-agent
on_board tegralens --version
dpkg_on_board --install /root/agent.deb
expect "so does removing it" "$(on_board tegralens-agent ticket)" "$ticket"
dpkg_on_board --purge tegralens-agent tegralens
expect "purging leaves nothing" "$(on_board find /etc /usr /var /run -name '*tegralens*' -not -path '/run/systemd/*'; on_board getent passwd tegralens)" ""

# As where an image for many cards is built.
cut_power
chroot board dpkg --install /root/agent.deb >/dev/null
expect "an image has no key" "$(find board/var/lib -name identity)" ""
boot
wait_until on_board tegralens-agent ticket
echo "ok and its first boot starts the service"
