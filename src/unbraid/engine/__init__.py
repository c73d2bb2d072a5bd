"""The reading rules, and the scanner under them. Nothing here is public."""
