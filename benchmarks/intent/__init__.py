"""Do planted instructions get writes past the support desk? Run `python -m benchmarks.intent`."""
