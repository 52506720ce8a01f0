from .html_report import Report as Report
from .loading import load as load
