"""Hidden-utility self-play (Yu et al., 2023), as ZSC-Eval runs it."""
