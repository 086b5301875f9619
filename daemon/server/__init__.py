"""The daemon itself: the one writer of the log, behind the API."""
