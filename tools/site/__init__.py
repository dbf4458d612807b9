"""Builds the web edition: the lessons as a static site, with prerendered explorer frames."""
