"""The study that counts solutions against population size."""
