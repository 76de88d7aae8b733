"""Using a trained model: its fast forward pass, `evaluate` and `predict`."""
