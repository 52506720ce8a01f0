"""Reports of runs, sweeps and studies, as figures and as one HTML page. See docs/report.md."""

import lazy_loader

# Lazy, so that commands can import text_report without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
