"""The OpenAI-compatible address at which a runner reaches the comparison's model."""
