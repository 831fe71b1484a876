# shellcheck shell=bash
# Sourced by the scripts that need a board to install on: a fresh Debian with a real systemd, sshd and sudo, booted in
# namespaces, with sshd on the script's loopback. Its users are root, `nvidia` (sudo with the password "it's secret"),
# `easy` (sudo without) and `guest` (none). It is no Jetson, and has this machine's kernel.
# shellcheck source=tests/system/lib/isolated.sh
source "$(dirname "${BASH_SOURCE[0]}")/isolated.sh"
image=${TEGRALENS_BOARD_IMAGE:?run tests/system/lib/machine_image.sh DIRECTORY, and name that directory here}
cgroup=$(findmnt -n -t cgroup2 -o TARGET | head -n 1)$(sed -n 's/^0:://p' /proc/self/cgroup)/tegralens-${work##*.}
ssh-keygen -q -t ed25519 -N '' -f "$work/key"
cat >"$work/ssh_config" <<END
Host board
    HostName 127.0.0.1
    Port 2222
    IdentityFile $work/key
    UserKnownHostsFile /dev/null
    StrictHostKeyChecking no
    LogLevel ERROR
END

on_board() { nsenter --target "$init" --mount --pid --uts --ipc --cgroup --root --wd env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin "$@"; }

# Usage: copy_to_board FILE PATH
copy_to_board() { on_board install -D /dev/stdin "$2" <"$1"; }

start_init() {
    cd "$work/board" || return
    mount -t proc proc proc
    mount --bind -o ro proc/sys proc/sys
    mount -t sysfs -o ro sysfs sys
    mount -t cgroup2 cgroup2 sys/fs/cgroup
    # Closed as debugfs is.
    mount -t tmpfs -o mode=700 debugfs sys/kernel/debug
    mount -t tmpfs -o mode=755 dev dev
    cp -a /dev/{null,zero,full,random,urandom,tty} dev
    mkdir -m 1777 dev/{pts,shm} && mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts && ln -s pts/ptmx dev/ptmx
    ln -s /proc/self/fd dev/fd && ln -s fd/0 dev/stdin
    pivot_root . mnt
    umount --lazy /mnt
    exec env -i container=test /lib/systemd/systemd
}

boot() {
    mkdir -p "$cgroup"
    (
        echo "$BASHPID" >"$cgroup/cgroup.procs"
        work=$work exec unshare --mount --pid --uts --ipc --cgroup --fork bash -ec "$(declare -f start_init); start_init"
    ) </dev/null >"$work/console" 2>&1 &
    booted=$!
    wait_until pgrep -x systemd -P "$booted"
    init=$(pgrep -x systemd -P "$booted")
    wait_until on_board systemctl is-active multi-user.target ssh.service
    wait_until ssh -F "$work/ssh_config" root@board true
}

# As by a pulled plug.
cut_power() {
    kill -KILL "$init"
    wait "$booted" 2>/dev/null || true
    find "$cgroup" -depth -type d -delete
}

clean_up() {
    cut_power
    umount --lazy "$work/board" "$work/disk"
}

mkdir "$work"/{disk,board}
mount -t tmpfs disk "$work/disk"
mkdir "$work"/disk/{upper,work}
mount -t overlay -o "lowerdir=$image,upperdir=$work/disk/upper,workdir=$work/disk/work" board "$work/board"
install -D -m 644 "$work/key.pub" "$work/board/etc/ssh/authorized_keys"
boot
