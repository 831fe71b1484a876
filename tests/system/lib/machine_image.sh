#!/usr/bin/env bash
# Makes the system that machine.sh boots, unless it is there. Needs root and debootstrap.
# Usage: machine_image.sh DIRECTORY [DEBIAN_RELEASE]
set -euo pipefail
image=$1
if [[ ! -d $image ]]; then
    rm -rf "$image.draft"
    debootstrap --variant=minbase --include=systemd,systemd-sysv,openssh-server,sudo,iproute2 "${2:-bookworm}" "$image.draft" >/dev/null
    mv "$image.draft" "$image"
fi

echo orin-07 >"$image/etc/hostname"
echo '127.0.0.1 localhost orin-07' >"$image/etc/hosts"
printf 'ListenAddress 127.0.0.1:2222\nAuthorizedKeysFile /etc/ssh/authorized_keys\n' >"$image/etc/ssh/sshd_config.d/test.conf"
echo 'easy ALL=(ALL) NOPASSWD: ALL' >"$image/etc/sudoers.d/easy"
chroot "$image" sh -e <<'END'
for user in nvidia easy guest; do
    id $user >/dev/null 2>&1 || useradd --create-home $user
    echo "$user:it's secret" | chpasswd
done
usermod -a -G sudo nvidia
systemctl --quiet mask timers.target getty.target e2scrub_reap.service
END
