-- `line` is the record, byte for byte. The other columns only repeat it, for finding it.
-- Collation "C" compares bytes: it is the fastest, and no upgrade of the system can reorder it.
CREATE TABLE allotd_records (
    seq     bigint PRIMARY KEY,
    source  text COLLATE "C" NOT NULL,
    id      text COLLATE "C" NOT NULL,
    subject text COLLATE "C" NOT NULL,
    type    text COLLATE "C" NOT NULL,
    line    bytea NOT NULL
);

-- Nobody can retry an event of the daemon's own, so those need no entry.
CREATE UNIQUE INDEX allotd_records_by_key ON allotd_records (source, id) WHERE source <> 'allotd';

CREATE INDEX allotd_records_by_subject ON allotd_records (subject, type);

-- Every append moves `seq` here, and only under the current `epoch`. A sequence would leave gaps.
CREATE TABLE allotd_head (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    seq      bigint NOT NULL DEFAULT 0,
    epoch    bigint NOT NULL DEFAULT 0,
    leader   text,
    expires  timestamptz NOT NULL DEFAULT '-infinity',
    settled  bigint NOT NULL DEFAULT -1
);
INSERT INTO allotd_head DEFAULT VALUES;

-- The key that signs checkpoints. `private` is null when the operator hands it to each daemon.
CREATE TABLE allotd_key (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    public   text NOT NULL,
    private  text
);

CREATE TABLE allotd_schema (version integer PRIMARY KEY);
