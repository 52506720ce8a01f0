"""Studies: methods compared over environments, sizes and seeds. See docs/studies.md."""
