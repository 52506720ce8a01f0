"""The generalist: a best response to frozen partners."""
