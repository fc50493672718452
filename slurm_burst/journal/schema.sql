-- Format 1. This file never changes: later formats are reached through migrations.py.

-- The daemon's working memory: one JSON record of records.py per row.
CREATE TABLE memory (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (kind, key)
) WITHOUT ROWID;

-- Every instance, running or not. Times are epoch seconds, and NULL until they have come.
CREATE TABLE instances (
    id TEXT PRIMARY KEY,
    node TEXT NOT NULL,
    resource TEXT NOT NULL,
    cloud TEXT NOT NULL,
    region TEXT NOT NULL,
    zone TEXT NOT NULL,
    type TEXT NOT NULL,
    capacity TEXT NOT NULL,
    price REAL,
    launched_at REAL NOT NULL,
    bound_at REAL,
    registered_at REAL,
    ended_at REAL,
    why_ended TEXT NOT NULL
);
CREATE INDEX instances_by_node ON instances (node, launched_at);
CREATE INDEX instances_by_end ON instances (ended_at);

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    level TEXT NOT NULL,
    kind TEXT NOT NULL,
    text TEXT NOT NULL,
    nodes TEXT NOT NULL
);

-- What each event is about: 'node:NAME' or 'job:ID'.
CREATE TABLE subjects (
    subject TEXT NOT NULL,
    event INTEGER NOT NULL,
    PRIMARY KEY (subject, event)
) WITHOUT ROWID;
CREATE INDEX subjects_by_event ON subjects (event);

-- Each time that a job was given some of our nodes. A requeue starts a new run, with a new submit time.
CREATE TABLE runs (
    job INTEGER NOT NULL,
    submitted_at REAL NOT NULL,
    born REAL NOT NULL,  -- when its first run was submitted: job ids wrap, so it takes both to name a job
    array_id INTEGER NOT NULL,
    array_task TEXT NOT NULL,
    user TEXT NOT NULL,
    account TEXT NOT NULL,
    restarts INTEGER NOT NULL,
    state TEXT NOT NULL,
    nodes TEXT NOT NULL,
    cpus_per_node REAL NOT NULL,
    allocated_at REAL NOT NULL,
    started_at REAL,  -- NULL while its nodes boot, and for ever if they never did
    ended_at REAL,
    PRIMARY KEY (job, submitted_at)
);
CREATE INDEX runs_by_task ON runs (array_id, array_task) WHERE array_task != '';
CREATE INDEX runs_by_end ON runs (ended_at);

-- What overlaps a period either ends within an hour after it, or is long.
CREATE INDEX long_runs ON runs (ended_at, started_at) WHERE ended_at - started_at > 3600;
CREATE INDEX long_instances ON instances (ended_at, launched_at) WHERE ended_at - launched_at > 3600;

-- The rest is derived from instances and runs, and is valid for the time before `settled_until`.
CREATE TABLE books (
    settled_until INTEGER NOT NULL,
    jobs_read_at REAL NOT NULL
);
INSERT INTO books VALUES (9000000000000, 0);

-- By UTC day and by hour. `cost` covers the priced ones among the `seconds`.
CREATE TABLE totals (
    length INTEGER NOT NULL,
    start INTEGER NOT NULL,
    queue TEXT NOT NULL,
    part TEXT NOT NULL,
    user TEXT NOT NULL,
    account TEXT NOT NULL,
    cost REAL NOT NULL,
    seconds REAL NOT NULL,
    unpriced REAL NOT NULL,
    PRIMARY KEY (length, start, queue, part, user, account)
) WITHOUT ROWID;

CREATE TABLE job_hours (
    job INTEGER NOT NULL,
    born REAL NOT NULL,
    start INTEGER NOT NULL,
    cost REAL NOT NULL,
    seconds REAL NOT NULL,
    unpriced REAL NOT NULL,
    PRIMARY KEY (job, born, start)
) WITHOUT ROWID;
CREATE INDEX job_hours_by_start ON job_hours (start);

CREATE TABLE job_totals (
    job INTEGER NOT NULL,
    born REAL NOT NULL,
    first_hour INTEGER NOT NULL,
    last_hour INTEGER NOT NULL,
    cost REAL NOT NULL,
    PRIMARY KEY (job, born)
) WITHOUT ROWID;
CREATE INDEX job_totals_by_cost ON job_totals (cost, first_hour, last_hour);

-- News about the past, such as a price that was learnt late, opens the books again from that hour.
CREATE TRIGGER instance_added AFTER INSERT ON instances BEGIN
    UPDATE books SET settled_until = CAST(new.launched_at / 3600 AS INTEGER) * 3600
    WHERE settled_until > new.launched_at;
END;
CREATE TRIGGER instance_changed AFTER UPDATE ON instances
WHEN (new.price, new.node, new.resource, new.registered_at, new.registered_at IS NULL AND new.ended_at)
    IS NOT (old.price, old.node, old.resource, old.registered_at, old.registered_at IS NULL AND old.ended_at)
BEGIN
    UPDATE books SET settled_until = CAST(new.launched_at / 3600 AS INTEGER) * 3600
    WHERE settled_until > new.launched_at;
END;
CREATE TRIGGER instance_ended AFTER UPDATE ON instances WHEN new.ended_at IS NOT old.ended_at BEGIN
    UPDATE books SET settled_until = min(
        settled_until,
        CAST(coalesce(min(old.ended_at, new.ended_at), old.ended_at, new.ended_at) / 3600 AS INTEGER) * 3600
    );
END;
