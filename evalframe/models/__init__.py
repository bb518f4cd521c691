"""Enrolling models and scoring tests against them."""
