"""A supervisor: routing, delegating and signing off."""
