"""Readers of text, JSON, YAML and tables. They know nothing of any scheduler."""
