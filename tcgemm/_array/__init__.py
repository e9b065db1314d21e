"""Arrays: our own, and how those of other libraries become operands."""
