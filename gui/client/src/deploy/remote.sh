# shellcheck shell=sh
# The board's side of `tegralens deploy`. It needs only what BusyBox has.
#
# A shell reads it from its standard input, followed by the one line `main VERB FLAG…; exit`. After that the input is
# data, which the laptop sends only when it is asked: a shell reads ahead. Each line for the laptop starts with a mark.

tell() { printf '\ntegralens:%s %s\n' "$1" "$2"; }

stop() {
    tell "$1" "$2"
    exit 1
}

# printf is built in, so the password shows in no list of processes.
as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@" </dev/null
    elif [ -z "${password+set}" ]; then
        sudo -n -- "$@" </dev/null
    else
        printf '%s\n' "$password" | sudo -S -p '' -- "$@"
    fi
}

become_able() {
    [ "$(id -u)" = 0 ] && return
    command -v sudo >/dev/null || stop no-sudo "it is not installed"
    for attempt in 0 1 2 3; do
        complaint=$(as_root true 2>&1) && return
        case $complaint in
        *"password is required"* | *"authentication is required"* | *"incorrect password"* | *"try again"*) ;;
        *) stop no-sudo "$(printf '%s\n' "$complaint" | sed 's/ *This incident.*//' | grep . | tail -n 1)" ;;
        esac
        [ "$attempt" = 3 ] && stop no-sudo "the password was wrong three times"
        tell password "$attempt"
        IFS= read -r password || exit 1
    done
}

# Sets $stage to a directory that has room for $1 bytes, and from which programs may run.
make_stage() {
    fault=no-stage
    for parent in /var/tmp /tmp "$HOME" /dev/shm; do
        free_kib=$(df -Pk "$parent" 2>/dev/null | awk 'END { print $4 }')
        [ "${free_kib:-0}" -gt $(($1 / 1024 + 64)) ] || { fault=full && continue; }
        stage=$(mktemp -d "$parent/tegralens.XXXXXX" 2>/dev/null) || continue
        echo '#!/bin/sh' >"$stage/try" && chmod +x "$stage/try" && "$stage/try" 2>/dev/null && return
        rm -rf "$stage"
    done
    stop "$fault"
}

# Writes the next $2 bytes to the program $1. Not every BusyBox has `head -c`, and dd may take less than a block from a
# pipe.
receive() {
    received=0
    tell send
    while [ "$received" -lt "$2" ]; do
        dd bs=65536 count=$((($2 - received) / 65536 + (($2 - received) < 65536))) >>"$1" 2>/dev/null || stop full
        before=$received received=$(wc -c <"$1")
        [ "$received" -gt "$before" ] || exit 1
    done
    chmod +x "$1"
    complaint=$("$1" --version 2>&1 </dev/null) || stop does-not-run "$(printf '%s\n' "$complaint" | head -n 1)"
}

# The agent installs the `tegralens` that it finds beside itself.
receive_agent() {
    tell size
    read -r agent_size companion_size || exit 1
    make_stage $((agent_size + companion_size))
    agent=$stage/tegralens-agent
    receive "$agent" "$agent_size"
    [ "$companion_size" = 0 ] || receive "$stage/tegralens" "$companion_size"
}

main() {
    exec 2>&1
    export LC_ALL=C
    stage=
    trap 'rm -rf "$stage"' EXIT
    trap 'exit 1' HUP PIPE TERM
    tell name "$(uname -n)"
    tell machine "$(uname -m)"
    tell connection "${SSH_CONNECTION-}"
    [ -d /run/systemd/system ] || stop no-systemd
    become_able

    installed=/usr/local/bin/tegralens-agent
    for directory in /lib /usr/lib; do
        [ -e $directory/systemd/system/tegralens-agent.service ] && installed=/usr/bin/tegralens-agent
    done
    agent=$installed
    case "$installed $*" in
    /usr/bin/*) tell packaged "$("$installed" --version)" ;;
    *" install"*) receive_agent ;;
    *--purge*) [ -x "$installed" ] || receive_agent ;;
    *) [ -x "$installed" ] || stop not-installed ;;
    esac

    [ "$1" = uninstall ] && tell ticket "$(as_root "$agent" ticket 2>/dev/null)"
    tell working
    as_root "$agent" "$@" || stop failed
    if [ "$1" = install ]; then
        tell ticket "$(as_root "$installed" ticket 2>/dev/null)"
        tell doctor
        as_root "$installed" doctor
    fi
    tell finished
}
