"""The build: which compiler to use, what to compile, and the hooks that pip calls."""
