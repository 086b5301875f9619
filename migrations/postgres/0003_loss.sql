-- What the latest restore knew, as JSON. The next leader logs it, unless the log has it already.
CREATE TABLE allotd_loss (
    only_row boolean PRIMARY KEY CHECK (only_row),
    loss     text NOT NULL
);
