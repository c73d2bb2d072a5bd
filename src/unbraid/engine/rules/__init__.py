"""The reading rules: turns, messages, blocks of calls, quoting, recovery and the prompt."""
