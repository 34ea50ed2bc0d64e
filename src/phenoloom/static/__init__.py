"""Phenotypes of codes that occur together."""
