"""The inputs and the views of `unbraid parse`."""
