#!/usr/bin/env bash
# Builds all release files for Linux into dist/: the board's programs for both machines, and the app for this one.
# Needs cargo-zigbuild and zig, GNU tar, and for the .deb files dpkg-deb.
# Usage: package.sh [BINARIES]. With a directory that has both programs for this machine, those are packed as they are.
prebuilt=${1:+$(realpath "$1")}
# shellcheck source=deploy/cross.sh
source "$(dirname "$0")/cross.sh"
[[ $(uname -s) == Linux ]] || fail "this runs on Linux. Elsewhere: deploy/build-agent.sh, and cargo build --release -p tegralens"
umask 022
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
declare -A debian_name=([aarch64]=arm64 [x86_64]=amd64)
host=$(uname -m)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

for machine in aarch64 x86_64; do
    if [[ $prebuilt && $machine == "$host" ]]; then
        install -D --strip -t "dist/$host" "$prebuilt/tegralens-agent" "$prebuilt/tegralens"
    else
        deploy/build-agent.sh "$machine"
    fi
done
if [[ $prebuilt ]]; then
    app=$stage/tegralens
    install --strip "$prebuilt/tegralens" "$app"
else
    # Link-time optimisation takes minutes, which is worth it for a smaller download.
    CARGO_PROFILE_RELEASE_LTO=thin cross zigbuild "$host-unknown-linux-gnu.2.27" --release -p tegralens
    app=$CARGO_TARGET_DIR/$host-unknown-linux-gnu/release/tegralens
fi

# Usage: add_papers DIRECTORY PACKAGE [FLAG]
add_papers() {
    "$app" manuals "$1/share" "${@:3}"
    gzip -9n "$1"/share/man/man1/*
    install -D -m 644 -t "$1/share/doc/$2" README.md LICENSE-*
    ln -s LICENSE-MIT "$1/share/doc/$2/copyright"
    install -D -m 644 -t "$1/share/doc/$2/docs" docs/*.md
}

# Usage: make_tarball DIRECTORY
make_tarball() {
    tar --create --gzip --sort=name --owner=0 --group=0 --numeric-owner -f "$stage/out/${1##*/}.tar.gz" -C "${1%/*}" "${1##*/}"
}

# Usage: make_deb ROOT PACKAGE MACHINE
make_deb() {
    command -v dpkg-deb >/dev/null || { echo "There is no dpkg-deb, so $2 for $3 has only its tarball." >&2 && return; }
    local size_kib
    size_kib=$(du -sk "$1" | cut -f 1)
    install -D -t "$1/DEBIAN" "deploy/debian/$2"/*
    printf 'Version: %s\nArchitecture: %s\nInstalled-Size: %s\n' "$version" "${debian_name[$3]}" "$size_kib" >>"$1/DEBIAN/control"
    find "$1/DEBIAN" -name 'con*' -exec chmod 644 {} +
    # JetPack 4's dpkg may not know zstd.
    dpkg-deb --root-owner-group -Zxz --build "$1" "$stage/out/$2_${version}_${debian_name[$3]}.deb" >/dev/null
}

mkdir "$stage/out"
for machine in aarch64 x86_64; do
    files=$stage/tegralens-agent-$version-$machine-linux root=$stage/agent-$machine
    install -D -t "$files" "dist/$machine/tegralens-agent" "dist/$machine/tegralens"
    install -m 644 -t "$files" deploy/service/*
    add_papers "$files" tegralens-agent --agent
    make_tarball "$files"

    install -D -t "$root/usr/bin" "$files/tegralens-agent"
    install -D -t "$root/usr/libexec" "$files/tegralens"
    install -D -m 644 -t "$root/lib/systemd/system" "$files"/*.service
    install -D -m 644 -t "$root/etc/tegralens" "$files/agent.conf"
    cp -r "$files/share" "$root/usr"
    make_deb "$root" tegralens-agent "$machine"
done

files=$stage/tegralens-$version-$host-linux root=$stage/app
install -D -t "$files" "$app"
for machine in aarch64 x86_64; do
    install "dist/$machine/tegralens-agent" "$files/tegralens-agent-$machine"
    install "dist/$machine/tegralens" "$files/tegralens-$machine"
done
add_papers "$files" tegralens
install -m 644 gui/assets/fonts/OFL.txt "$files/share/doc/tegralens/LICENSE-FONT"
install -D -m 644 -t "$files/share/applications" deploy/desktop/tegralens.desktop
install -D -m 644 -t "$files/share/icons/hicolor/scalable/apps" deploy/desktop/tegralens.svg
install -D -m 644 -t "$files/share/tegralens" deploy/fleet/*
make_tarball "$files"

install -D -t "$root/usr/lib/tegralens" "$files"/tegralens*
cp -r "$files/share" "$root/usr"
make_deb "$root" tegralens "$host"

(cd "$stage/out" && sha256sum tegralens* >SHA256SUMS)
rm -f dist/*.deb dist/*.tar.gz
mv "$stage/out"/* dist
echo "Built in dist/:"
cut -d ' ' -f 3 dist/SHA256SUMS
