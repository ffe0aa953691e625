"""What today's policies would have done with the writes in past conversations."""
