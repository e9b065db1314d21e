"""The commands of python -m tcgemm, one to a module."""
