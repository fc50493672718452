"""Settings: the model, and reading it from YAML."""
