"""Working out whose room a waiting job needs, for evictions and for reservations."""
