"""The export's part of format 3."""

import sqlite3


def migrate(db: sqlite3.Connection) -> None:
    pass
