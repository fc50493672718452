"""What is remembered. Losing it loses history, never an instance or a job."""
