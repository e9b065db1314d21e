"""Finds the fastest configuration for a product, and remembers it."""
