"""Gets what the parser has read into a daemon's log, once and only once."""
