"""A PrologSlurmctld that returns when a job's nodes are up, which spares the job Slurm's 30 s check."""
