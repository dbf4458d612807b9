"""Finds an answer in a notebook, and the statements that it needs. Nothing is run here."""
