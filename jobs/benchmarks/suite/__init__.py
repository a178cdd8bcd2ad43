"""The benchmark beside the peers. docs/benchmark.md has the method of each row."""
