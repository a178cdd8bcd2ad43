"""The benchmark beside the peers. docs/internals/performance.md has the method."""
