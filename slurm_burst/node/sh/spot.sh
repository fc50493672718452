# The instance is about to go: drain, requeue and lift the holds. The site's spot hook comes last.

# On Compute Engine a query makes the server answer the moment the value changes.
noticed() {
    case $cloud in
        aws) aws_metadata spot/instance-action >/dev/null ;;
        gcp) [ "$(gcp_metadata "preempted$1")" = TRUE ] ;;
        *) false ;;
    esac 2>/dev/null
}

drain() {
    # An admin's reason stays. A reason alone may be left over from before a power-down.
    case $state:$reason in
        down*:*) return 0 ;;
        *:'slurm-burst: '*) ;;
        *drain*:* | *fail*:*) return 0 ;;
    esac
    scontrol update NodeName="$name" State=DRAIN Reason="slurm-burst: $1"
}

# The requeue is the signal: Slurm sends SIGTERM, then SIGKILL after KillWait. A signal sent before
# it would let a job exit, count as finished and release the jobs that depend on it.
# %i names one task of an array, where the bare id could mean all. A heterogeneous job goes whole.
requeue() {
    jobs=$(squeue -ahr -w "$name" -t R,S,ST,CF -o %i) || return
    again=0
    for job in $(echo "$jobs" | sed 's/+.*//' | sort -u); do
        if scontrol requeue "$job" 2>"$run/requeue"; then
            held="$held $job"
        elif grep -qiE 'contact|timed out|socket' "$run/requeue"; then
            again=1
        else
            say "job $job cannot be requeued: $(cat "$run/requeue")"
            # Despite its name, --full reaches only the batch script's processes. scancel can retry for long.
            scancel -s $spot_signal --full "$job" &
            scancel -s $spot_signal "$job" &
        fi
    done
    return $again
}

# An update is lost while the job is still COMPLETING.
lift_holds() {
    waiting=
    for job in $held; do
        case $(squeue -ahr -j "$job" -o %T || echo COMPLETING) in
            *COMPLETING*) false ;;
            PENDING*) scontrol update JobId="$job" StartTime=now ;;
        esac || waiting="$waiting $job"
    done
    held=$waiting
    [ ! "$held" ]
}

insist() {
    until "$@"; do
        [ "$(now)" -lt $deadline ] || return
        nap 1
    done
}

# evacuate WHY. A node that has another instance by now runs other jobs.
evacuate() {
    say "$1"
    deadline=$(($(now) + 75))
    held=
    insist read_node leaving && is_named || return
    insist drain "$1"
    # Slurm's kill can reach a job's booting nodes 11 s late, and would end its next run there.
    booting=$(squeue -ahw "$name" -t CF)
    insist requeue
    [ "$booting" ] && sleep 12
    insist lift_holds
}

watch_spot() {
    while :; do
        sleep 5 &
        noticed '?wait_for_change=true&timeout_sec=5' && break
        wait $!
    done
    evacuate 'spot notice'
    on_spot_notice
}
