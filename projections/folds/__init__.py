"""What each event does to the books. A fold is total: a logged event can not raise."""
