"""Plain data and protocols. Nothing here does I/O."""
