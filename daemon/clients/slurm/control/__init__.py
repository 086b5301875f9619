"""scontrol's verbs."""
