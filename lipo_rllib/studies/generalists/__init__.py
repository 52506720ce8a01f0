"""The study that trains a generalist with each population, and tests it with the others."""
