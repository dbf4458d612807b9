"""Creates and updates .venv for run.py. Only the standard library is available here."""
