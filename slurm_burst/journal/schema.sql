-- Format 1. A change to this file or to a stored record needs a migration in store.py.

-- The daemon's working memory: one JSON record of plan.memory per row.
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
