"""Drills with a simulated hostile model, of the support desk and of the kernel's guards."""
