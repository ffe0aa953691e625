"""The stages that a tool call passes."""
