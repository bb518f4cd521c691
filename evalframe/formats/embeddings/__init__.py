"""Vectors that other tools saved: finding their files, indexing them, and reading some of their rows."""
