"""The log in a PostgreSQL database, which several daemons can share."""

from allotd.events.log.postgres.lease import Lease, Term
from allotd.events.log.postgres.store import PostgresStore, Rewound

__all__ = ["Lease", "PostgresStore", "Rewound", "Term"]
