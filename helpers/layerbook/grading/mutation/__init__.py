"""Locates a mistake by running mutated copies of a function, within a budget of steps."""
