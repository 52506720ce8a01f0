"""What happens to a sample: the part of a method that runs between collection and the update."""

from typing import NamedTuple

from torch import Tensor

from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.training.progress import Progress
from lipo_rllib.training.return_statistics import ReturnStatistics
from lipo_rllib.training.sample import Sample


class TrainingContext(NamedTuple):
    actors: Tensor  # [member, parameter]: the weights that collected the sample
    statistics: ReturnStatistics  # including the sample's episodes
    iteration: int
    state: Arrays  # the method's, which is saved with each checkpoint
    progress: Progress


class SamplePostprocessor:
    """Changes a sample with knowledge of all members. It declares what workers must send it."""

    #: The frames and steps that it reads, or None for all. The others stay with their worker.
    column_names: tuple[str, ...] | None = ()

    def summarize_shard(self, sample: Sample) -> Sample:
        """Return what the main process needs of one worker's `column_names`. It runs in that worker.

        A row of the result must not depend on which other rows the worker has.
        """
        return sample

    def process_sample(self, sample: Sample, context: TrainingContext) -> Sample:
        """Return `sample`, which joins all workers' summaries, with the steps and extras to train on."""
        raise NotImplementedError
