"""Serving a team to other agents over A2A."""
