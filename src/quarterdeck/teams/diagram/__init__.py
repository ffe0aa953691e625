"""Teams and their runs as Mermaid diagrams."""
