"""A team built from plain functions and a router."""
