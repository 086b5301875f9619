-- These tables have a file of their own, so that an upload never holds the log's write lock.
-- A backup has them beside its records, so they can't use the file's `user_version`.
CREATE TABLE IF NOT EXISTS allotd_attachments (
    digest text PRIMARY KEY,
    owner  text NOT NULL,
    sha256 text NOT NULL,
    size   bigint NOT NULL,
    stored double precision NOT NULL,
    whole  boolean NOT NULL
);

CREATE INDEX IF NOT EXISTS allotd_attachments_by_owner ON allotd_attachments (owner, sha256);

CREATE TABLE IF NOT EXISTS allotd_attachment_parts (
    digest text NOT NULL REFERENCES allotd_attachments ON DELETE CASCADE,
    part   integer NOT NULL,
    data   blob NOT NULL,
    PRIMARY KEY (digest, part)
);

-- The last of each ended task's output, which starts at the byte `start`.
CREATE TABLE IF NOT EXISTS allotd_tails (
    allocation text PRIMARY KEY,
    start      bigint NOT NULL,
    stored     double precision NOT NULL,
    size       integer NOT NULL,
    data       blob NOT NULL
);

CREATE INDEX IF NOT EXISTS allotd_tails_by_age ON allotd_tails (stored, size);
