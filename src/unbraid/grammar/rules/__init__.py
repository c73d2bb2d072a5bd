"""Expressions, the rules made of them, and their text. Nothing here knows about formats or schemas."""
