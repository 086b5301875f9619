"""The causes of a wait, a file for each kind. `why.py` decides which one to report."""
