"""TrajeDi, a trajectory diversity baseline."""
