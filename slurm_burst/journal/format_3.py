"""The step from format 2 to format 3, which keeps what chargeback, grants and the export need."""

import sqlite3

_ROWS = (
    *(
        f"ALTER TABLE runs ADD COLUMN {column} TEXT NOT NULL DEFAULT ''"
        for column in ("name", "partition", "qos", "exit_code", "tres")
    ),
    # Its weight on each node, or one for all. Where this is empty, the weight is `cpus_per_node`.
    "ALTER TABLE runs ADD COLUMN weights TEXT NOT NULL DEFAULT ''",
    # A run now counts from its allocation, since it pays for the boot.
    "DROP INDEX long_runs",
    "CREATE INDEX long_runs ON runs (ended_at, allocated_at) WHERE ended_at - allocated_at > 3600",
    # These two find the last jobs of an idle node.
    "CREATE INDEX runs_by_nodes ON runs (nodes, ended_at)",
    "CREATE INDEX multi_node_runs ON runs (ended_at, nodes) WHERE instr(nodes, '[') OR instr(nodes, ',')",
    "ALTER TABLE instances ADD COLUMN cloud_account TEXT",
    "ALTER TABLE instances ADD COLUMN is_static INTEGER",
    "ALTER TABLE instances ADD COLUMN earlier_prices TEXT",
)

_BOOKS = (
    # Each value that the config's `currency` has had. The first is there since 0.
    "CREATE TABLE currencies (since REAL NOT NULL, currency TEXT NOT NULL)",
    # Rows that ended before this day are pruned, so no earlier sum can be worked out again.
    "ALTER TABLE books ADD COLUMN pruned_before INTEGER NOT NULL DEFAULT 0",
    # The first and the last day that had sums when it was pruned.
    "ALTER TABLE books ADD COLUMN first_pruned_day INTEGER",
    "ALTER TABLE books ADD COLUMN last_pruned_day INTEGER",
    # Earlier sums come from format 2: they apportion nothing, and know only the queue of their origin.
    "ALTER TABLE books ADD COLUMN detailed_since INTEGER NOT NULL DEFAULT 0",
    "UPDATE books SET detailed_since ="
    " coalesce((SELECT max(start) + 3600 FROM totals WHERE length = 3600), 0)",
    # `account_days` is used for the time before this, even while those hours are not settled.
    "ALTER TABLE books ADD COLUMN accounts_until INTEGER NOT NULL DEFAULT 0",
    # Earlier days of `account_days` are never worked out again.
    "ALTER TABLE books ADD COLUMN accounts_kept_before INTEGER NOT NULL DEFAULT 0",
    """CREATE TABLE origins (
        id INTEGER PRIMARY KEY,
        queue TEXT NOT NULL,
        cloud TEXT NOT NULL DEFAULT '',
        cloud_account TEXT NOT NULL DEFAULT '',
        region TEXT NOT NULL DEFAULT '',
        type TEXT NOT NULL DEFAULT '',
        capacity TEXT NOT NULL DEFAULT '',
        UNIQUE (queue, cloud, cloud_account, region, type, capacity)
    )""",
    "INSERT INTO origins (queue) SELECT DISTINCT queue FROM totals",
    # Boot, idle and failed time is here twice: under no user, and `apportioned` to those who caused it.
    "ALTER TABLE totals RENAME TO old_totals",
    """CREATE TABLE totals (
        length INTEGER NOT NULL,
        apportioned INTEGER NOT NULL,
        start INTEGER NOT NULL,
        origin INTEGER NOT NULL,
        part TEXT NOT NULL,
        user TEXT NOT NULL,
        account TEXT NOT NULL,
        cost REAL NOT NULL,
        seconds REAL NOT NULL,
        unpriced REAL NOT NULL,
        PRIMARY KEY (length, apportioned, start, origin, part, user, account)
    ) WITHOUT ROWID""",
    *(
        f"INSERT INTO totals SELECT length, {apportioned}, start, id, part, user, account, cost, seconds,"
        f" unpriced FROM old_totals CROSS JOIN origins USING (queue) WHERE {which}"
        for apportioned, which in ((0, "1"), (1, "part != 'jobs'"))
    ),
    # What each account paid on each day, apportioned. It is never pruned, since a grant can last for years.
    """CREATE TABLE account_days (
        day INTEGER NOT NULL,
        account TEXT NOT NULL,
        cost REAL NOT NULL,
        PRIMARY KEY (day, account)
    ) WITHOUT ROWID""",
    "INSERT INTO account_days SELECT start, account, sum(cost) FROM old_totals"
    " WHERE length = 86400 AND part = 'jobs' GROUP BY start, account",
    "DROP TABLE old_totals",
    "ALTER TABLE job_hours RENAME TO old_job_hours",
    """CREATE TABLE job_hours (
        job INTEGER NOT NULL,
        born REAL NOT NULL,
        start INTEGER NOT NULL,
        submitted_at REAL NOT NULL,
        origin INTEGER NOT NULL,
        part TEXT NOT NULL,
        cost REAL NOT NULL,
        seconds REAL NOT NULL,
        unpriced REAL NOT NULL,
        PRIMARY KEY (job, born, start, submitted_at, origin, part)
    ) WITHOUT ROWID""",
    # Format 2 did not tell a job's runs apart. Until an hour is worked out again, the latest run pays.
    """INSERT INTO job_hours SELECT job, born, start, coalesce((
        SELECT max(submitted_at) FROM runs
        WHERE job = old.job AND born = old.born AND started_at < start + 3600
    ), born), 0, 'jobs', cost, seconds, unpriced FROM old_job_hours AS old""",
    "DROP TABLE old_job_hours",
    "CREATE INDEX job_hours_by_start ON job_hours (start)",
    "ALTER TABLE job_totals ADD COLUMN apportioned_cost REAL",
    # The oldest sums may have outlived their instances, and then stand in for apportioned ones.
    "UPDATE job_totals SET apportioned_cost = cost"
    " WHERE first_hour < (SELECT min(start) + 2 * 86400 FROM job_hours)",
    "CREATE INDEX job_totals_by_apportioned_cost ON job_totals (apportioned_cost, first_hour, last_hour)"
    " WHERE apportioned_cost IS NOT NULL",
)


def _reopening(name: str, when: str, since: str) -> str:
    return f"""CREATE TRIGGER {name} AFTER UPDATE ON instances WHEN {when} BEGIN
        UPDATE books SET settled_until = min(settled_until, CAST({since} / 3600 AS INTEGER) * 3600);
    END"""


_OLD_PRICES, _NEW_PRICES = "coalesce(old.earlier_prices, '')", "coalesce(new.earlier_prices, '')"
_TRIGGERS = (
    "DROP TRIGGER instance_changed",
    _reopening(
        "instance_changed",
        "(new.node, new.resource, new.registered_at, new.registered_at IS NULL AND new.ended_at) IS NOT"
        " (old.node, old.resource, old.registered_at, old.registered_at IS NULL AND old.ended_at)",
        since="new.launched_at",
    ),
    _reopening(
        "instance_described",
        "(new.cloud_account, new.is_static IS 1) IS NOT (old.cloud_account, old.is_static IS 1)",
        since="max(new.launched_at, detailed_since)",
    ),
    # A change of the spot price appends its time to the earlier prices, and leaves the past as it is.
    _reopening(
        "instance_repriced",
        f"(new.price, {_NEW_PRICES}) IS NOT (old.price, {_OLD_PRICES})",
        since=f"max(new.launched_at, (instr({_NEW_PRICES}, {_OLD_PRICES}) = 1)"
        f" * CAST(substr({_NEW_PRICES}, length({_OLD_PRICES}) + 1) AS REAL))",
    ),
)


def _listing_changes(table: str, keys: str, values: str, columns: str, or_when: str = "0") -> tuple[str, str]:
    old, new = (", ".join(f"{row}.{column}" for column in columns.split()) for row in ("old", "new"))
    body = f"BEGIN INSERT INTO unshared ({keys}) VALUES ({values}); END"
    return (
        f"CREATE TRIGGER share_new_{table} AFTER INSERT ON {table} {body}",
        f"CREATE TRIGGER share_changed_{table} AFTER UPDATE ON {table}"
        f" WHEN ({old}) IS NOT ({new}) OR {or_when} {body}",
    )


_SHARING = (
    # Where the shared history is, how far its log has been read, and which of its older files are left.
    """CREATE TABLE sharing (
        directory TEXT NOT NULL, file TEXT, offset INTEGER, backlog_from TEXT, backlog_through TEXT
    )""",
    "INSERT INTO sharing (directory) VALUES ('')",
    # The instances and runs whose last change is not in that log yet.
    "CREATE TABLE unshared (id INTEGER PRIMARY KEY, instance TEXT, job INTEGER, submitted_at REAL)",
    *_listing_changes(
        "instances",
        "instance",
        "new.id",
        "node resource launched_at registered_at ended_at why_ended cloud_account is_static",
        # The ledger's files have the prices of what runs. Here each change would repeat all earlier ones.
        or_when=f"new.ended_at AND (old.price, {_OLD_PRICES}) IS NOT (new.price, {_NEW_PRICES})",
    ),
    *_listing_changes(
        "runs",
        "job, submitted_at",
        "new.job, new.submitted_at",
        "state allocated_at started_at ended_at exit_code",
    ),
)


def migrate(db: sqlite3.Connection) -> None:
    for statement in (*_ROWS, *_BOOKS, *_TRIGGERS, *_SHARING):
        db.execute(statement)
