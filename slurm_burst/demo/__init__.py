"""A private Slurm cluster, and the demo that runs on it."""
