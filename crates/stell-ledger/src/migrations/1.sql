CREATE TABLE runs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    name TEXT,
    project BLOB NOT NULL,
    command TEXT NOT NULL,
    status TEXT NOT NULL,
    ending TEXT,
    exit_code INTEGER,
    boot TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    ended_at INTEGER
);
CREATE INDEX runs_of_project ON runs (project, started_at);

CREATE TABLE events (
    -- AUTOINCREMENT remembers the highest number, which shows a chain that lost its end.
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    run TEXT REFERENCES runs (id),
    at INTEGER NOT NULL,
    kind TEXT NOT NULL,
    data TEXT NOT NULL,
    hash BLOB NOT NULL
);
CREATE INDEX events_of_run ON events (run);

-- The accepts and rejects that can still be undone. A reject has no step.
CREATE TABLE decisions (
    number INTEGER PRIMARY KEY,
    run TEXT NOT NULL REFERENCES runs (id),
    step INTEGER,
    at INTEGER NOT NULL
);
