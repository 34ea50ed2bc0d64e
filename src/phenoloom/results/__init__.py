"""Typed records of what a study found: all that the report may import."""
