"""A model over HTTP, and its web page."""
