"""Decisions and their records, by subject. Nothing here does I/O or reads a clock."""
