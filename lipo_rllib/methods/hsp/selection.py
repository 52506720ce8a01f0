"""Selects diverse candidates by the behaviour of their responses."""

import math
from itertools import combinations

import numpy as np

NORMALIZER_OFFSET = 0.001
MAX_EXHAUSTIVE_VALUES = 2_000_000  # the entries of all subsets' Gram matrices, as for 8 of 17 candidates
MAX_EXCHANGE_PASSES = 10
#: Added to the Gram matrix's diagonal, so that subsets larger than its rank are still ranked.
RIDGE = 1e-6


def select_candidates(
    mean_features: np.ndarray, count: int, rule: str, min_return: float, rng: np.random.Generator
) -> list[int]:
    """Return the indices of `count` candidates, in ascending order.

    Args:
        mean_features: `[candidate, seat, feature]`: the response's mean event counts, and last the return.
        count: If no more than this many have a mean return above `min_return`, those of the highest return.
        rule: `l1` or `br-div`.
        min_return: A candidate's mean return must exceed it.
        rng: Chooses the first candidate under `l1`.
    """
    returns = mean_features[..., -1].mean(axis=1)
    eligible = np.flatnonzero(returns > min_return)
    if len(eligible) <= count:
        return sorted(np.argsort(-returns, kind="stable")[:count].tolist())
    vectors = mean_features[eligible].reshape(len(eligible), -1)
    vectors = vectors / (abs(vectors).max(axis=0) + NORMALIZER_OFFSET)
    if rule == "l1":
        selected = select_by_l1_distance(vectors, count, int(rng.integers(len(vectors))))
    else:
        selected = select_by_determinant(vectors, count)
    return sorted(eligible[selected].tolist())


def select_by_l1_distance(vectors: np.ndarray, count: int, first_index: int) -> list[int]:
    """HSP's rule: repeatedly add the row of `vectors` with the largest summed L1 distance to the selected."""
    selected = [first_index]
    distances = np.zeros(len(vectors))
    while len(selected) < count:
        distances += abs(vectors - vectors[selected[-1]]).sum(axis=1)
        distances[selected[-1]] = -np.inf
        selected.append(int(distances.argmax()))
    return selected


def select_by_determinant(vectors: np.ndarray, count: int) -> list[int]:
    """BR-Div's rule: return the `count` rows Φ of `vectors` that maximise det(Φ Φᵀ).

    If the subsets are too many, it selects greedily, and then exchanges single rows while that helps.
    """
    gram = vectors @ vectors.T + RIDGE * np.eye(len(vectors))
    if math.comb(len(vectors), count) * count**2 <= MAX_EXHAUSTIVE_VALUES:
        subsets = np.array(list(combinations(range(len(vectors)), count)))
        log_determinants = np.linalg.slogdet(gram[subsets[:, :, None], subsets[:, None]])[1]
        return subsets[log_determinants.argmax()].tolist()
    selected: list[int] = []
    while len(selected) < count:
        selected.append(_find_best_addition(gram, selected))
    for _ in range(MAX_EXCHANGE_PASSES):
        previous_selection = selected.copy()
        for position in range(count):
            selected[position] = _find_best_addition(gram, selected[:position] + selected[position + 1 :])
        if selected == previous_selection:
            break
    return selected


def _find_best_addition(gram: np.ndarray, selected: list[int]) -> int:
    """A row multiplies the determinant by its squared distance from the span of those selected."""
    products = gram[selected]
    distances = gram.diagonal() - (products * np.linalg.solve(products[:, selected], products)).sum(axis=0)
    distances[selected] = -np.inf
    return int(distances.argmax())
