"""Enrolled images, and searching among them."""
