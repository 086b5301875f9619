-- `line` is the record, byte for byte. The other columns only repeat it, for finding it.
CREATE TABLE records (
    seq     INTEGER PRIMARY KEY,
    source  TEXT NOT NULL,
    id      TEXT NOT NULL,
    subject TEXT NOT NULL,
    type    TEXT NOT NULL,
    line    BLOB NOT NULL
);

-- Nobody can retry an event of the daemon's own, so those need no entry.
CREATE UNIQUE INDEX records_by_key ON records (source, id) WHERE source <> 'allotd';

CREATE INDEX records_by_subject ON records (subject, type);
