"""CoMeDi (Sarkar et al., 2023)."""
