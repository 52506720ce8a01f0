import pytest

from lipo_rllib.config.schedules import evaluate_schedule


@pytest.mark.parametrize(("iteration", "expected"), [(0, 1), (10, 1), (15, 0.5), (99, 0)])
def test_a_schedule_is_linear_between_its_keys_and_constant_outside(iteration, expected):
    assert evaluate_schedule({20: 0.0, 10: 1.0}, iteration) == expected


def test_a_number_is_constant():
    assert evaluate_schedule(0.3, 99) == 0.3
