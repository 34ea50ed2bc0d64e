"""How often `--rank auto` finds the planted rank, and whether surplus phenotypes are marked.

python benchmarks/rank_choice.py [static|temporal] [seeds]
"""
