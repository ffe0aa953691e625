"""Tools: making one from a function, and the policies, allowances and arguments that it has."""
