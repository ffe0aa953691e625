"""The programs behind docs/measurements.md. `python -m benchmarks` times the peers."""
