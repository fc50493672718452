# site_script TEXT INTERPRETER...: runs from a file, but not as a program, since /var may be noexec.
site_script() {
    printf '%s\n' "$1" >"$log.script"
    shift
    ## shellcheck source=/dev/null
    . $run_dir/env
    export SLURM_BURST_NODE="$name"
    with_time_limit "$@" "$log.script"
}
