"""einsum and tensordot, as views and matrix products."""
