"""The steps from tables to an output folder."""
