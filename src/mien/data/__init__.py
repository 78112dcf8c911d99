"""Images, tables and splits. Every reader yields the same `Dataset`."""
