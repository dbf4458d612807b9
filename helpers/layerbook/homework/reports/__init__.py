"""The output of `layerbook mark`: tables, the class report and feedback pages."""
