"""What makes each decision legal.

This is plain code that never calls the scheduler's filters or searches, so it can catch their bugs.
"""
