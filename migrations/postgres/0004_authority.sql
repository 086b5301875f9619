-- The certificate of the cluster's own TLS authority. Its key is only in the daemons' folders, and
-- `holder` is the URL of the last daemon that started with it.
CREATE TABLE allotd_authority (
    only_row    boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    certificate bytea NOT NULL,
    holder      text
);

-- A daemon that asks another for that key first leaves here the hash of the secret that it shows.
CREATE TABLE allotd_newcomers (
    sha256 text PRIMARY KEY,
    made   timestamptz NOT NULL DEFAULT clock_timestamp()
);
