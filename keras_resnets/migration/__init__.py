"""The only code that knows an older format: `models` for models, weights and exports, `runs` for folders."""
