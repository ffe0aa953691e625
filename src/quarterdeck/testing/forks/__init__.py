"""Forks: a stored run, tried again from one of its events with the code of today."""
