"""What each event does to the state. A fold never raises, since a logged event can't be refused."""
