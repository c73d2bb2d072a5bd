"""What has been sent and what is held back: the two text channels, and the call being read."""
