"""From a name, a depth or a file to a model."""
