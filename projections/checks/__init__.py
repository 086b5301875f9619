"""What a request may log: permissions, checks of commands, and limits on size."""
