"""Which topology to ship, with evidence."""
