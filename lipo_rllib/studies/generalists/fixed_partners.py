"""Loads the test partners of a study of generalists. Imports torch only when a function is called."""

from contextlib import closing
from dataclasses import replace

from lipo_envs import InputError
from lipo_rllib.experiments.task import Task
from lipo_rllib.studies.generalists.design import DESIGN_KEY, PartnerSet


def validate_partner_set(task: Task, partner_set: PartnerSet) -> None:
    """Raise InputError unless the partners of a `test` task load, fit, and match any best responses."""
    from lipo_rllib.evaluation.partner_evaluation import match_best_responses
    from lipo_rllib.populations.policy_pool import PolicyPool

    source = task.settings.create_env_source()
    try:
        partners = PolicyPool(partner_set.partners)
        responses = PolicyPool(partner_set.best_response_names)
        with closing(source.make(1)) as env:
            PolicyPool([partners, responses]).validate_spaces(env.layout, source.display_name)
        if responses:
            match_best_responses(responses, partners)
    except InputError as error:
        raise InputError(
            f"{DESIGN_KEY}.test_partners.{task.key.game}.{task.key.partner_method}: {error}"
        ) from None


def size_best_responses(task: Task) -> Task:
    """Return a `best-response` task with one member for each of its partners."""
    from lipo_rllib.populations.policy_pool import PolicyPool

    member_count = len(PolicyPool(task.settings.partners))
    return replace(task, settings=task.settings.model_copy(update={"population_size": member_count}))
