"""Figures and the page, drawn from finished results."""
