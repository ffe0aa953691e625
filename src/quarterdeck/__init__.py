"""Teams of LLM agents that can be trusted with money and customer data."""
