"""What a broken call was meant to be. These are plain functions over its whole text, and `judge.repair` decides."""
