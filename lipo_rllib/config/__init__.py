"""Settings, presets and YAML input. Imports neither torch nor Ray."""
