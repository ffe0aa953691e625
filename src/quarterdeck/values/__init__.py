"""Users' values: storing them as JSON, bringing them back as their types, and editing them."""
