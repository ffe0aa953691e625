"""Running a comparison: fair trials, and what each one measures."""
