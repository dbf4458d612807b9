"""Rendering functions: values in, HTML or SVG out. The browser draws all text, in any script."""
