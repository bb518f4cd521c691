"""Sweeps: from the table [sweep] to a system for every point."""
