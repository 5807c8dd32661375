"""Speed and cost measurements; docs/benchmarks.md has the method and the results."""
