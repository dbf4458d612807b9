"""`layerbook mark`: from a class's submissions to marks, a report and feedback."""
