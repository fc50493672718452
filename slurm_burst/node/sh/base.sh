# What every other part uses. Functions share one namespace: POSIX has no local variables.
state_dir=/var/lib/slurm-burst-node
run_dir=/run/slurm-burst-node
# Seconds before something that keeps failing is reported.
patience=60

say() {
    printf 'slurm-burst: %s\n' "$*"
    # /dev/console is only the last of the kernel's consoles, and the clouds show only the serial port.
    for device in $(sed 's/[^ ]*$//' /sys/class/tty/console/active) console; do
        # The line break parts it from a login prompt.
        printf '\nslurm-burst: %s\n' "$*" >>"/dev/$device"
    done 2>/dev/null
}

# fail TITLE LOG [PATTERN]: reports the last line that matches, or else the last line.
fail() {
    say "FAILED: $1: $({ grep -aiE "${3:-.}" "$2" || grep -a . "$2"; } | tail -n 1 | tr -d '\000-\037' | cut -c 1-300)"
    return 1
}

# step TITLE COMMAND...: runs in a subshell and writes to a file, so that no daemon it leaves holds a pipe.
step() {
    title=$1
    log=$state_dir/$(printf %s "$1" | tr -cs A-Za-z0-9 -).log
    shift
    ("$@") </dev/null >"$log" 2>&1 && return
    code=$?
    grep -q . "$log" || echo "exit code $code" >"$log"
    fail "$title" "$log"
}

# Prints the seconds since the boot, which a step of the clock does not move.
now() {
    cut -d . -f 1 /proc/uptime
}

# Sleeps for 0.5 to 1.5 times $1 seconds, so that a fleet spreads its requests. A trap interrupts `wait`.
pause() {
    sleep "$(echo "$instance $$ $(now) $1" | cksum | awk -v mean="$1" '{ print mean * (.5 + $1 % 1000 / 1000) }')" &
    wait $!
}

has_systemd() {
    [ -d /run/systemd/system ]
}

has() {
    command -v "$1" >/dev/null
}
