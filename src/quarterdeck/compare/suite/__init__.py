"""Cases: their format, their files, and how an attempt at one is graded."""
