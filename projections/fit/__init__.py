"""What fits where. The scheduler places by these filters, and `why` explains by the same."""
