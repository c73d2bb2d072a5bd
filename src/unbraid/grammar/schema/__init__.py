"""A JSON Schema as expressions. Nothing here knows about formats."""
