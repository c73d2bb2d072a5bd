"""The buffer, sets of markers, and the fast paths. Only this package knows that text comes in chunks."""
