# Finds a job's --signal. slurmctld tells it to nobody, so this reads what sbatch has read.
# All of that is the user's text. It is only ever matched, and what comes out is letters, digits and a colon.

# Prints the value of the last --signal in each line. A quoted text with a space is some other option's.
signal_options() {
    sed -nE "s/[[:space:]]+/ /g; s/[\"']([^\"' ]*)[\"']/\\1/g; s/\"[^\"]*\"|'[^']*'//g; s/ #.*//
        s/.* --sig[nal]*[= ]([[:alnum:]:]+).*/\\1/p"
}

# Prints the command line that submitted the job, up to the end of sbatch's own options.
submit_options() {
    line=$(printf '%s\n' "$details" | sed -n '/^ *SubmitLine=/,/^ *WorkDir=/p' | sed '$d')
    # An older scontrol does not show it, but slurmdbd has it. A firewall may keep the node from that.
    if [ ! "$line" ] && setting AccountingStorageType | grep -q slurmdbd; then
        line=$(timeout 3 sacct -nPXj "$id" -o SubmitLine)
    fi
    case $script in
        *'created by sbatch --wrap'*)
            wrapped=$(printf '%s\n' "$script" | sed 1,3d)
            line="${line%%"$wrapped"*} ${line#*"$wrapped"}"
            ;;
        *)
            program=$(detail Command)
            line="$line "
            line=${line%[ /]"${program##*/} "*}
            ;;
    esac
    printf '%s\n' "$line" | paste -sd ' '
}

# Prints the job's own signal, such as USR1 or B:10. As in sbatch, the variable SBATCH_SIGNAL wins over
# the script's #SBATCH lines, and the command line wins over both.
own_signal() {
    script=$(scontrol write batch_script "$id" -)
    {
        printf '%s\n' "$script" | sed -nE '/^\s*[^#[:space:]]|^#SBATCH\s+hetjob/q; /^#SBATCH/p'
        tr '\n\0' ' \n' <"/proc/$(task_pid .)/environ" | sed -n 's/^SBATCH_SIGNAL=/ --signal=/p'
        submit_options
    } | signal_options | tail -n 1 | tr '[:lower:]' '[:upper:]' |
        sed -E 's/^R//; s/^BR?:?/B:/; s/^://; s/SIG//; /(^|:)(KILL|9|STOP|19)$/d'
} 2>/dev/null
