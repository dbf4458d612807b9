"""Records a training run while it executes. `rules` evaluates the record afterwards."""
