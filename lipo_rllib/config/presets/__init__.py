"""What each built-in game adds to the defaults, as YAML."""
