"""Decisions. A snapshot and the time go in; actions with reasons come out. Nothing here does I/O."""
