"""File formats, output directories and remote file stores."""
