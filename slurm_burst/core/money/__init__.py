"""What instances have cost, and what may still be spent."""
