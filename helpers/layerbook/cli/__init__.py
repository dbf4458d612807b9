"""The `layerbook` command."""
