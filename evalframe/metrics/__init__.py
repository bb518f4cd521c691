"""Exact, mergeable counts, and the figures that follow from them."""
