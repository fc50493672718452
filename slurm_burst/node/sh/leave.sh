# The instance is about to go: drain the node, requeue its jobs, and let them start elsewhere.

# retry COMMAND...: until it succeeds or `deadline` has passed.
retry() {
    until "$@"; do
        [ "$(now)" -lt "$deadline" ] || return
        pause 1
    done
}

# set_state STATE WHY: an admin's reason stays. A reason alone may be left over from before a power-down.
set_state() {
    case $state:$reason in
        down*:*) return 0 ;;
        *:'slurm-burst: '* | *' | slurm-burst: '*) ;;
        *drain*:* | *fail*:*) [ "$1" = DRAIN ] && return; set -- "$1" "" "$reason" ;;
    esac
    scontrol update NodeName="$name" State="$1" Reason="${3:-slurm-burst: $2}"
}

# Sets `job_state`, `restarts`, `id` and `job_nodes` for `job`. A heterogeneous job has a line for each part.
read_job() {
    lines=$(squeue -ahr -t all -S i -j "$job" -O 'State:0 ,RestartCnt:0 ,JobID:0 ,NodeList:0') || return
    job_nodes=$(echo "$lines" | cut -d ' ' -f 4 | paste -sd ,)
    read -r job_state restarts id _ <<END
$lines
END
}

# Slurm sends SIGTERM, then SIGKILL after KillWait. Fails if slurmctld does not answer.
requeue_job() {
    read_job || return
    # The job may have requeued itself, or another of its nodes may have done it.
    [ "$restarts" = "$run" ] && [ "$outcome" != finished ] || return 0
    # With Incomplete, Slurm leaves a job alone that has ended since we looked.
    case $job_state:$outcome in RUNNING:* | *:) set -- Incomplete ;; esac
    refusal=$(scontrol requeue "$@" "$job" 2>&1) && return
    case $refusal in
        *[Cc]ontact* | *'timed out'* | *[Ss]ocket*) return 1 ;;
        *pending*) return 0 ;;
    esac
    say "job $job cannot be requeued: $refusal"
    [ "$is_warned" ] && return
    # Despite its name, --full reaches only the batch script's processes. scancel can retry for long.
    scancel -s $spot_signal --full "$job" &
    scancel -s $spot_signal "$job" &
}

# Undoes hold_back_exit, of checkpoint.sh.
let_exit_through() {
    [ "$stepd" ] && kill -s CONT "$stepd"
    stepd=
}

# Lifts Slurm's hold on the job if its old run has ended. Fails if that is yet to be seen.
lift_hold() {
    # An update is lost while the job is still COMPLETING.
    read_job || return
    case $lines in *COMPLETING*) return 1 ;; PENDING*) ;; *) return 0 ;; esac
    # Slurm does not wait for a node that is down, where the old run may still be saving its work.
    # This node can see that for itself. For any other the daemon decides, once its instance has stopped.
    states=$(sinfo -ahN -n "$nodes" -O 'NodeList:0 ,StateComplete:0') || return
    echo "$states" | grep -v "^$name " | grep -q ' .*down' && return
    echo "$states" | grep -q ' .*down' && is_busy && return 1
    scontrol update JobId="$job" StartTime=now
}

# move_job WHY: takes `job` off this node. Each job has a subshell, so that none waits for another.
move_job() {
    deadline=$((noticed_at + 110))
    retry read_job || return
    first_state=$job_state run=$restarts nodes=$job_nodes outcome='' is_warned=''
    case $first_state:$1 in
        RUNNING:spot*) before_requeue ;;
        # It has left since it was listed, so `nodes` no longer tells where its old run may be.
        PENDING:* | COMPLETING:*) return ;;
    esac
    retry requeue_job
    let_exit_through
    # Slurm's kill can reach a job's booting nodes 11 s late, and would end its next run there.
    [ "$first_state" = CONFIGURING ] && sleep 12
    retry lift_hold
}

# %i names one task of an array, where the bare id could mean all.
list_jobs() {
    jobs=$(squeue -ahr -w "$name" -t R,S,ST,CF -o %i)
}

have_jobs_moved() {
    for mover in $movers; do
        kill -0 "$mover" 2>/dev/null && return 1
    done
    return 0
}

# evacuate WHY: a node that has another instance by now runs other jobs, and is left alone.
evacuate() {
    say "$1"
    noticed_at=$(now)
    deadline=$noticed_at
    is_busy || [ "$1" != shutdown ] && deadline=$((deadline + 75))
    retry look_up && [ "$found" = "$name" ] || return
    retry set_state DRAIN "$1"
    retry list_jobs
    # A heterogeneous job goes whole.
    for job in $(echo "$jobs" | sed 's/+.*//' | sort -u); do
        move_job "$1" &
        movers="$movers $!"
    done
    # The site's script comes once the jobs are requeued, but does not wait long for one that is slow to end.
    deadline=$((noticed_at + (checkpoint_time > 70 ? checkpoint_time + 5 : 75)))
    retry have_jobs_moved
}

# A job that could not be requeued must end as NODE_FAIL. If systemd ended it, it might exit 0 as COMPLETED.
end_remaining_jobs() {
    is_busy && look_up && [ "$found" = "$name" ] || return
    [ "$(squeue -ahw "$name" -t R,S,ST)" ] && set_state DOWN shutdown
}

is_idle() {
    ! is_busy
}
