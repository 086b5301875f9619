"""What is kept beside the log, and is not for ever: attachments, and the tails of tasks' output."""

from allotd.events.log.sidecar.attachments import Attachments
from allotd.events.log.sidecar.database import Database, copy_beside, open_database, open_file
from allotd.events.log.sidecar.tails import Tails

__all__ = ["Attachments", "Database", "Tails", "copy_beside", "open_database", "open_file"]
