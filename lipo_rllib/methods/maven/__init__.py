"""MAVEN, a value-based baseline."""
