"""Commands for authors. Run each from the repository's root: python -m tools.NAME"""
