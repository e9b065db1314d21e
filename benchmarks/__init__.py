"""Speed against the peers. docs/performance.md has the method and the results."""
