# On a spot notice, gives the job `job` its signal and time to save its work, before leave.sh requeues it.

# detail KEY: the first word of that field in `details`, which scontrol has shown of the job.
detail() {
    printf '%s\n' "$details" | grep -o " $1=[^ ]*" | sed 's/[^=]*=//; q'
}

# task_pid STEP: prints the pid of one of the job's tasks on this node, in a step that matches the pattern.
task_pid() {
    scontrol listpids "$id" "$name" 2>/dev/null | awk -v step="$1" '$3 ~ step && $4 == "0" { print $1; exit }'
}

# process_field PID NUMBER: a field of /proc/PID/stat, counted from the one after the program's name.
process_field() {
    tr '\n' ' ' <"/proc/$1/stat" | sed 's/.*) //' | cut -d ' ' -f "$2"
} 2>/dev/null

# Of a job's nodes that have a notice, only the one that drained first sends the signal. Slurm stamps a drain
# in whole seconds, so one second later each node sees all that could come before it.
is_first_with_notice() {
    [ "$nodes" = "$name" ] && return
    sleep 1
    SLURM_TIME_FORMAT=%s sinfo -ahN -n "$nodes" -O 'TimeStamp:0 ,NodeList:0 ,StateComplete:0 ,Reason:0' |
        grep 'drain.* slurm-burst: spot notice' | LC_ALL=C sort | awk -v own="$name" 'NR == 1 { exit $2 != own }'
}

# A job that Slurm has once seen fail releases or dooms the jobs that depend on it, even if it is requeued
# a moment later. So the slurmstepd that would report the batch shell's exit is stopped until we have looked.
hold_back_exit() {
    shell=$(task_pid batch)
    parent=$(process_field "$shell" 2)
    grep -qs slurmstepd "/proc/$parent/comm" && kill -s STOP "$parent" && stepd=$parent
    # The shell may have ended just before that.
    [ -e "/proc/$shell" ] || let_exit_through
    [ "$stepd" ]
}

# slurmd asks that slurmstepd before it passes a signal to any of the job's steps. So when someone waits at its
# socket, it runs for a moment. The batch shell is stopped for that moment, and so cannot exit unseen.
let_requests_through() {
    [ "$stepd" ] && [ "$(grep -c "/${name}_$id\.4294967291" /proc/net/unix)" -gt 1 ] || return
    kill -s STOP "$shell"
    if [ "$(process_field "$shell" 1)" = T ]; then
        kill -s CONT "$stepd"
        sleep .1
        kill -s STOP "$stepd"
    fi
    kill -s CONT "$shell"
}

has_dependents() {
    squeue -aht PD -u "$(detail UserId | sed 's/(.*//')" -o '%E %j' |
        grep -e ":${job%_*}[^0-9]" -e singleton | grep -qF -e ":${job%_*}" -e " $(detail JobName)"
}

send_signal() {
    case $stepd:$signal in
        # scancel would have to wait for the slurmstepd that is stopped.
        ?*:B:*) kill -s "${signal#B:}" "$shell" ;;
        :B:*) timeout 5 scancel --batch -s "${signal#B:}" "$job" ;;
        *) timeout 5 scancel -s "$signal" "$job" ;;
    esac
}

# A shutdown lasts 30 s on Compute Engine, and by default it is all the notice there is.
has_time_left() {
    elapsed=$(($(now) - noticed_at))
    [ $elapsed -lt "$checkpoint_time" ] || return
    [ $elapsed -lt 15 ] || if has_systemd; then ! is_shutting_down; else [ "${notice_time:-0}" -ge 120 ]; fi
}

# A signal that kills a step leaves the batch script free to go on, and to exit 0.
has_failed_step() {
    case $signal in '' | B:*) return 1 ;; esac
    # Slurm may hear of the step's end after the script's.
    sleep 1
    details=$(scontrol show job "$job") && [ "$(detail DerivedExitCode)" != 0:0 ]
}

# Fails until the job's run has ended. Sets `outcome` to `finished` or `failed` if it ended by itself.
has_ended() {
    read_job || return
    [ "$restarts" = "$run" ] || return 0
    case $job_state in
        COMPLETED) outcome=finished ;;
        FAILED | OUT_OF_MEMORY) outcome=failed ;;
        # Only the final state tells a job that failed from one that was cancelled.
        COMPLETING) let_exit_through; return 1 ;;
        RUNNING)
            # While its parent is stopped, a shell that has exited stays as a zombie, with its exit code.
            [ "$stepd" ] && [ "$(process_field "$shell" 1)" = Z ] || return
            [ "$(process_field "$shell" 50)" = 0 ] && outcome=finished
            ;;
    esac
    [ "$outcome" = finished ] && has_failed_step && outcome=failed
    return 0
}

let_job_save() {
    details=$(scontrol show job "$job") || return
    signal=$(own_signal)
    can_requeue=$(detail Requeue)$(detail BatchFlag | tr -d 0)
    case $can_requeue in
        # Any signal takes a job of scrontab out of its table.
        1?*) [ "$(detail CronJob)" ] || signal=${signal:-$checkpoint_signal} ;;
        *) can_requeue=; [ "$signal" ] || return ;;
    esac
    if is_first_with_notice; then
        [ "$signal" ] || return
        # Only the node of the batch shell can hold back its exit. Any other puts the dependent jobs first.
        [ "$can_requeue" ] && ! hold_back_exit && has_dependents && return
        send_signal || return
        say "job $job got the signal $signal"
    fi
    is_warned=1
    until has_ended; do
        has_time_left || { [ "$job_state" = COMPLETING ] && [ "$(now)" -lt "$deadline" ]; } || break
        for _ in 1 2 3 4; do
            sleep .25
            let_requests_through
        done
    done
}
