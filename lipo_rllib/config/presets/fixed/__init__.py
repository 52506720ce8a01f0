"""The tuned settings of each built-in game for a run of fixed length, as YAML."""
