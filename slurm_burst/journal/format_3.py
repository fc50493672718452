"""The step from format 2 to format 3, which keeps what chargeback, grants and the export need."""

import sqlite3

from slurm_burst.journal import format_3_export


def migrate(db: sqlite3.Connection) -> None:
    for column in ("name", "partition", "qos", "exit_code", "tres"):
        db.execute(f"ALTER TABLE runs ADD COLUMN {column} TEXT NOT NULL DEFAULT ''")
    format_3_export.migrate(db)
