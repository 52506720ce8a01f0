"""What `brdiv`, `l-brdiv` and `hsp` share: a teammate and its response, with separate weights."""
