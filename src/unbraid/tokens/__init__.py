"""Outputs and prompts as token ids. The tokenizer is the caller's: nothing here imports transformers."""
