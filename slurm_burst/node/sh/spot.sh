# A spot notice: drain, requeue, lift the holds, and only then the site's hook.

# On Compute Engine a query makes the server answer the moment the value changes.
noticed() {
    case $cloud in
        aws) aws_metadata spot/instance-action >/dev/null ;;
        gcp) [ "$(gcp_metadata "preempted$1")" = TRUE ] ;;
        *) false ;;
    esac 2>/dev/null
}

drain() {
    read_node spot || return
    # An admin's reason stays. A reason alone may be left over from before a power-down.
    case $state:$reason in
        *:'slurm-burst: '*) ;;
        *drain*:* | down*:* | *fail*:*) return 0 ;;
    esac
    scontrol update NodeName="$name" State=DRAIN Reason='slurm-burst: spot notice'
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

watch_spot() {
    while :; do
        sleep 5 &
        noticed '?wait_for_change=true&timeout_sec=5' && break
        wait $!
    done
    say 'spot notice'
    deadline=$(($(now) + 75))
    held=
    for action in drain requeue lift_holds; do
        until $action || [ "$(now)" -ge $deadline ]; do nap 1; done
    done
    on_spot_notice
}
