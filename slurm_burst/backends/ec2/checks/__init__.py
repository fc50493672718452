"""What `slurm-burst check` asks of EC2. Each check yields the findings for one source."""
