"""Adapters between BatchedEnv and other environment APIs."""
