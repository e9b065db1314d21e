"""Measures tcgemm beside other libraries."""
