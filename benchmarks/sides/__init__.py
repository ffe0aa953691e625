"""One module a framework. Each builds the same teams, as its own docs advise."""
