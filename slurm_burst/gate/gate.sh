#!/bin/sh
# slurm-burst's PrologSlurmctld, written by `slurm-burst conf`. Slurm checks booting jobs every 30 s, but
# also when this returns, so it returns when the job's nodes are up. On any doubt it returns at once,
# unless a budget or a grant must be checked for the job.
gate=@GATE@
site_prolog=@SITE_PROLOG@
{ IFS=. read -r started _ </proc/uptime; } 2>/dev/null

if [ "$site_prolog" ]; then
    "$site_prolog" "$@" || exit
fi

# Any other exit code would requeue or cancel the job.
trap 'exit 0' EXIT
exec </dev/null >/dev/null 2>&1
PATH=/usr/bin:/bin
cd "$gate" || exit

daemon_runs() {
    read -r daemon beat longest <pulse && limit=$longest && [ -d "/proc/$daemon" ]
}

# The resume hook wakes the daemon, or starts one. One waiter calls it for all, every 10 s.
call_daemon() {
    read -r last <called
    [ "$last" ] && [ "$now" -ge "$last" ] && [ "$now" -lt $((last + 10)) ] && return
    echo "$now" >called
    env -i SLURM_CONF="$slurm_conf" "$program" "" 3<&- 4>&-
}

set --
[ -s checked ] && { read -r limit && read -r program && read -r slurm_conf; } <hook && set -- checked
[ -s cold ] && daemon_runs && set -- "$@" cold
[ $# != 0 ] || exit

# Which file first has one of the job's nodes? Each line is FIRST LAST PREFIX, with -1 for no number.
LC_ALL=C awk '
    BEGIN {
        nodes = ENVIRON["SLURM_JOB_NODELIST"]
        while (match(nodes, /[^,[]+(\[[^]]*\])?/)) {
            term = substr(nodes, RSTART, RLENGTH)
            nodes = substr(nodes, RSTART + RLENGTH)
            ranges = ""
            if (match(term, /\[.*|[0-9]+$/)) {
                ranges = substr(term, RSTART)
                term = substr(term, 1, RSTART - 1)
                gsub(/[][]/, "", ranges)
            }
            if (ranges == "") wanted[term, -1]
            for (i = split(ranges, spans, ","); i; i--) {
                last = split(spans[i], ends, "-")
                for (n = ends[1] + 0; n <= ends[last] + 0 && ++count < 1e6; n++) wanted[term, n]
            }
            prefixes[term]
        }
    }
    $3 in prefixes {
        for (n = $1 + 0; n <= $2 + 0 && ++count < 3e6; n++) if (($3, n) in wanted) exit (FILENAME == "cold" ? 3 : 4)
    }' "$@"
found=$?
[ $found = 3 ] || [ $found = 4 ] || exit

must_be_checked() {
    [ $found = 4 ] && [ -s checked ]
}

set -- ./*.fifo
[ $# -lt @MAX_WAITERS@ ] && mkfifo $$.fifo || exit
trap 'kill -9 "$timer"; rm -f $$.fifo $$.nodes; exit 0' EXIT
# The first descriptor only keeps the second from blocking.
# shellcheck disable=SC2094
exec 4<>$$.fifo 3<$$.fifo
printf '%s\n' "$SLURM_JOB_NODELIST" >$$.nodes && [ -p bell ] && echo 1<>bell || exit

# The daemon writes a line to let the job go. Until then `sleep` is the only writer, so its end is the end
# of the read: a time-out that needs no signal, which Slurm may have blocked.
silent=0
while IFS=. read -r now _ </proc/uptime && [ $((now - started)) -lt "$limit" ]; do
    before=$beat
    if ! daemon_runs; then
        must_be_checked || exit
        call_daemon
    elif [ "$beat" != "$before" ] || [ -z "$has_waited" ]; then
        silent=0
    elif [ $((silent += 1)) -ge 3 ]; then
        # The daemon is stuck. Later jobs need not find that out again; it rewrites the file when it recovers.
        rm -f cold
        must_be_checked || exit
        call_daemon
    fi
    exec 4>$$.fifo
    sleep 2 >&4 3<&- &
    timer=$!
    exec 4>&-
    read -r _ <&3 && exit
    timer=
    has_waited=yes
done
