"""The one writer: observes Slurm and the clouds, asks the planner, and acts."""
