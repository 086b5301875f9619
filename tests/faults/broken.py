class Broken(AssertionError):
    """A guarantee does not hold."""
