"""An explicit graph over a typed state."""
