"""Descriptions of data sources, and the one reader that runs them."""
