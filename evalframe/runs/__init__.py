"""A finished run: its results, its folder and its report."""
