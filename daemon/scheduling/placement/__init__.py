"""Who is served next, where its tasks go, and the room that is reserved for it."""
