"""What tests share: builders of events, waits, and real programs to test against."""
