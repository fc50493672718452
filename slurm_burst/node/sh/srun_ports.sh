# A step that cannot connect back to its srun leaves that hanging, and only the node can see why.

# Acts when a new slurmstepd has been waiting for one of srun's ports on the same host in two checks running.
check_srun_ports() {
    before=$unanswered_step
    unanswered_step=
    ## shellcheck disable=SC2046
    set -- $(ss -Htnp state syn-sent | sed -nE 's/.* \[?([^] ]+)]?:([0-9]+) +users:\(\("slurmstepd",pid=([0-9]+).*/\1 \2 \3/p')
    [ $# -gt 0 ] || return
    # Without a range, srun takes ephemeral ports.
    ports=$(setting SrunPortRange | sed 's/^0-0$/32768-65535/')
    [ "$2" -ge "${ports%-*}" ] && [ "$2" -le "${ports#*-}" ] || return
    unanswered_step="$1 $3"
    [ "$unanswered_step" = "$before" ] && [ "$(ps -o etimes= -p "$3")" -lt 30 ] || return
    step=$(ps -o args= -p "$3" | sed -E 's/.*\[([^] ]+).*/\1/')
    problem="cannot reach srun at $1 port $2"
    say "$problem"
    read_node "$name" && set_state DRAIN "$problem"
    # A batch job may only have lost the node of its srun, and then has to run again.
    if [ "$(squeue -ahj "${step%.*}" -O BatchFlag:0)" = 0 ]; then
        scontrol notify "${step%.*}" "slurm-burst: $name $problem; check the firewall"
        # An old srun would keep its allocation. At its first step, a job has nothing to lose.
        is_before_23_11 && step=${step%.0}
        scancel "$step"
    fi
}
