"""Reports on the machine and on plans."""
