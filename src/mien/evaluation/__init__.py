"""A model scored on a dataset."""
