"""Reads a directory or a zip into students and their notebooks, without unpacking to disk."""
