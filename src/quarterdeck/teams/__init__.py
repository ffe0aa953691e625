"""Topologies. Each decides who goes next, and leaves every effect to the kernel."""
