"""Grades a learner's function against a torch reference. It does not import ipywidgets."""
