# The key of auth/slurm stays in memory, so no image that is made from this node holds it.
export SLURM_SACK_KEY=$run_dir/slurm.key

# install_slurm_key SECRET ENDPOINT
install_slurm_key() {
    has sackd || { echo 'install sackd, which a node needs until slurmd runs'; return 1; }
    fetch_key "$SLURM_SACK_KEY" "$@"
}
