"""A cloud on this machine, whose instances are slurmd processes."""
