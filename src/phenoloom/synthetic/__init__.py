"""Seeded cohorts with planted phenotypes."""
