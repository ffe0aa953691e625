"""Bridges to other systems. Each needs its extra."""
