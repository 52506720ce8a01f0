"""`python -m lipo_rllib` is the `lipo` command."""

from lipo_rllib.cli.main import main

raise SystemExit(main())
