"""The HTTP API and its Python client."""
