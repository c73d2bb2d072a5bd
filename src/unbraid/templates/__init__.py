"""Load a chat template, run it within bounds, and fit a conversation to it. This needs the `detect` extra."""
