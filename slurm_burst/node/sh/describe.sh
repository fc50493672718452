# Writes the file that tells jobs and the site's scripts what this instance is.
# Only a TaskProlog or a plugin can set a job's variables, and both need a line in the site's Slurm config.

# A cloud's part need not define read_capacity. Jobs run this file, so it gets only plain characters.
describe_instance() {
    printf 'export SLURM_BURST_%s\n' "CLOUD=$cloud" "INSTANCE=$instance" \
        "INSTANCE_TYPE=$(read_instance_type | tr -cd '[:alnum:]._-')" \
        "CAPACITY=$(read_capacity | tr -cd '[:alnum:]._-')" >$run_dir/env
    chmod 755 $run_dir
    chmod 644 $run_dir/env
} 2>/dev/null
