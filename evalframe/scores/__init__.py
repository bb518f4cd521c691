"""Normalization and fusion of scores."""
