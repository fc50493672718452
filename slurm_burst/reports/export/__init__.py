"""What `slurm-burst export` writes, and how each record is delivered once."""
