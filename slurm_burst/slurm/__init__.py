"""The Slurm controller."""
