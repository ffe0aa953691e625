"""The one owner of events: their payloads, their positions, the fold, and views of it."""
