# A step that cannot connect back to its srun leaves that hanging, and only the node can see why.

# Acts when a new slurmstepd has been waiting for the same host in two checks running.
check_srun_ports() {
    before=$unanswered_step
    unanswered_step=
    ## shellcheck disable=SC2046
    set -- $(ss -Htnp state syn-sent | sed -nE 's/.* \[?([^] ]+)]?:([0-9]+) +users:\(\("slurmstepd",pid=([0-9]+).*/\1 \2 \3/p')
    [ $# -gt 0 ] && [ "$2" != "$(setting SlurmdPort)" ] || return
    ports=$(setting SlurmctldPort)
    [ "$2" -lt "${ports%-*}" ] || [ "$2" -gt "${ports#*-}" ] || return
    unanswered_step="$1 $3"
    [ "$unanswered_step" = "$before" ] && [ "$(ps -o etimes= -p "$3")" -lt 30 ] || return
    job=$(ps -o args= -p "$3" | sed -E 's/.*\[([0-9]+).*/\1/')
    problem="cannot reach srun at $1 port $2"
    say "$problem"
    read_node "$name" && set_state DRAIN "$problem"
    # A batch job may only have lost the node of its srun, and then has to run again.
    if [ "$(squeue -ahj "$job" -O BatchFlag:0)" = 0 ]; then
        scontrol notify "$job" "slurm-burst: $name $problem; check the firewall"
        scancel "$job"
    fi
}
