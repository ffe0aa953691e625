"""Performs every effect of a run: budgets it, gates it and journals it."""
