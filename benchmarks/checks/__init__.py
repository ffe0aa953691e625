"""Checks that are too slow for the tests, or need a program that they do not install."""
