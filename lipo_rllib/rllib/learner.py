"""The class that `learner_class` extends."""

from dataclasses import replace
from typing import Any

from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.training.objective import Coefficients
from lipo_rllib.training.sample import Sample
from lipo_rllib.training.worker import UpdateRequest, UpdateResponse, Worker


class LIPOLearner:
    """Updates a range of models, in whichever process does so.

    It is not an RLlib Learner: models are updated together, on the loss of the `Method`, and exchange no
    gradients. The main process holds their state, so a learner can be replaced at any time.
    """

    def __init__(self, *, config: Any, worker: Worker) -> None:
        self.config = config
        self.worker = worker

    def build(self) -> None:
        """Called once in each process, before its first update."""

    def update(
        self, *, sample: Sample, coefficients: Coefficients, iteration: int
    ) -> tuple[dict[str, Any], Arrays]:
        """Train on the rows of `sample`.

        Returns:
            The models' weights and optimiser state, and `[model]` metrics, whose means go into the result.
        """
        request = replace(self._request, sample=sample, coefficients=coefficients, iteration=iteration)
        response = self.worker.update_models(request)
        return response.model_state, response.metrics

    def handle_request(self, request: UpdateRequest) -> UpdateResponse:
        self._request = request
        try:
            model_state, metrics = self.update(
                sample=request.sample, coefficients=request.coefficients, iteration=request.iteration
            )
        finally:
            del self._request
        return UpdateResponse(model_state, metrics)
