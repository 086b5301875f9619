"""When waiting jobs will start. A forecast is no decision, and is never logged."""
