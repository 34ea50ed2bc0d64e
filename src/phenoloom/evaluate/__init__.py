"""Measures, cross-validation, rank choice and stability."""
