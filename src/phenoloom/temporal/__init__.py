"""Phenotypes that unfold over several steps."""
