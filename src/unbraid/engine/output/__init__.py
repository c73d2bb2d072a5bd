"""What has been sent and what is held back: the two channels of text, the call being read, and the spans."""
