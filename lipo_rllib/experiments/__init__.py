"""Runs and sweeps, and the tasks, executor and result store that they share with studies."""
