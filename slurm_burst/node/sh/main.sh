# The agent's life: set up, join, then watch until the instance ends.

overdue() {
    [ "$abandoned_after" -gt 0 ] && [ $(($(now) - needed_at)) -ge "$abandoned_after" ] && ! busy
}

# Each job step has a socket in the spool directory, which tells without a controller or a slurmd.
# Until the controller has said where that is, any step on the host counts.
busy() {
    if [ ! -f "$run/spool" ]; then
        [ -e "$run/slurmd.pid" ] && grep -qs '^slurmstepd: \[' /proc/[0-9]*/cmdline
        return
    fi
    for socket in "$(cat "$run/spool")"/*_*.*; do
        [ -S "$socket" ] && return
    done
    return 1
}

find_spool() {
    [ -f "$run/spool" ] && return
    spool=$(scontrol show config | sed -n "s/^SlurmdSpoolDir *= //p" | sed "s/%n/$name/; s/%h/$(uname -n | cut -d . -f 1)/")
    [ -d "$spool" ] && echo "$spool" >"$run/spool"
}

end_instance() {
    say "idle and unknown to Slurm for $abandoned_after s: powering off"
    [ "${SLURM_BURST_INSTANCE_ID-}" ] || poweroff
    stop
}

watch_controller() {
    while :; do
        nap $((abandoned_after > 0 ? (abandoned_after + 3) / 4 : 86400))
        [ -e "$run/slurmd.pid" ] && find_spool
        if busy || still_named; then
            needed_at=$(now)
        elif overdue; then
            # One full read is the second witness: only it shows InstanceId.
            look_up
            [ ! "$found" ] && overdue && end_instance
            needed_at=$(now)
        fi
    done
}

stop() {
    trap '' TERM
    if [ "$spot_watcher" ]; then
        # Compute Engine starts the shutdown together with the notice.
        if noticed; then
            wait "$spot_watcher"
        else
            kill "$spot_watcher"
            # A cloud ends an instance by shutting it down. A job that systemd kills counts as failed.
            has_systemd && [ "$(systemctl is-system-running)" = stopping ] && busy && evacuate shutdown
        fi
    fi 2>/dev/null
    [ "$supervisor" ] && mkdir "$run/ended" 2>/dev/null && kill "$(cat "$run/slurmd.pid")" && wait "$supervisor"
    on_shutdown
    kill "$sleeper" 2>/dev/null
    kill "$peer_watcher" 2>/dev/null
    rm -f "$run/agent.pid"
    exit 0
}

join() {
    identify || failed 'instance id' "$run/error" || return
    if has_systemd; then
        # The image's own slurmd has no name to register under, and would hold the port.
        systemctl disable --now slurmd 2>/dev/null
    fi
    [ -e "$run/slurmd.pid" ] || before_name || return
    has_systemd && systemctl start munge 2>/dev/null
    wait_for_name
    say "instance $id is node $name"
    [ -e "$run/slurmd.pid" ] || after_name || return
    rm -rf "$run/ended"
    start_slurmd &
    supervisor=$!
    if [ $cloud != local ]; then
        watch_spot &
        spot_watcher=$!
        old_slurm && watch_peers &
        peer_watcher=$!
    fi
    needed_at=$(now)
    await_registration
    find_spool
}

mkdir -p "$run" "$root/dev"
cd / || exit
# Compute Engine runs the startup script at every boot, and an admin may run it again.
grep -qs slurm-burst-node "/proc/$(cat "$run/agent.pid" 2>/dev/null || echo 0)/cmdline" && exit
echo $$ >"$run/agent.pid"
needed_at=$(now)
trap stop TERM
join
watch_controller
