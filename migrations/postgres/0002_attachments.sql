-- What is kept beside the log, and may be deleted. An attachment is `whole` once it has all its parts.
CREATE TABLE allotd_attachments (
    digest text PRIMARY KEY,
    owner  text NOT NULL,
    sha256 text NOT NULL,
    size   bigint NOT NULL,
    stored double precision NOT NULL,
    whole  boolean NOT NULL
);

CREATE INDEX allotd_attachments_by_owner ON allotd_attachments (owner, sha256);

CREATE TABLE allotd_attachment_parts (
    digest text NOT NULL REFERENCES allotd_attachments ON DELETE CASCADE,
    part   integer NOT NULL,
    data   bytea NOT NULL,
    PRIMARY KEY (digest, part)
);

-- The last of each ended task's output, which starts at the byte `start`.
CREATE TABLE allotd_tails (
    allocation text PRIMARY KEY,
    start      bigint NOT NULL,
    stored     double precision NOT NULL,
    size       integer NOT NULL,
    data       bytea NOT NULL
);

CREATE INDEX allotd_tails_by_age ON allotd_tails (stored, size);
