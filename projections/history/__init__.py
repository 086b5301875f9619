"""Questions about the past: timelines, as-of queries, usage and trends."""
