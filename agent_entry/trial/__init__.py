"""Runs on a copy of a space: cases, assertions, and the search for a cause."""
