"""Cloud nodes on EC2 and Compute Engine for an existing Slurm cluster."""
