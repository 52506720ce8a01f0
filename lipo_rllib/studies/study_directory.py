"""A study's directory. Imports neither torch nor Ray."""

from lipo_rllib.storage.output_directory import OutputDirectory
from lipo_rllib.storage.run_directory import FINGERPRINT_FILE

RESULTS_CSV = "study.csv"


class StudyDirectory(OutputDirectory):
    """Holds study.yaml, study.csv, the summaries, and a run directory for each training task."""

    KIND = "study"
    CONFIG_FILE = "study.yaml"
    METADATA_FILES = (CONFIG_FILE, RESULTS_CSV, FINGERPRINT_FILE)

    def holds_study(self) -> bool:
        return not self.list_files().isdisjoint([self.CONFIG_FILE, RESULTS_CSV])
