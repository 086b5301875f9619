"""The commands. `main.py` names each by its import path."""
