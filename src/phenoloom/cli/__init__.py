"""The phenoloom command."""
