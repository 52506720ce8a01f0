"""Numba kernels that evaluate and differentiate a whole MLP, one tile of rows at a time.

They skip the values that are 0, as more than half of a ReLU's outputs and gradients are, and most of a
one-hot observation. A row's outputs do not depend on the other rows.

A model's parameters are one *packed* `[row, width]` matrix, padded with zeros. Each hidden layer has a row
for each of its inputs, and then its biases. The head has a row for each output, and then its biases.
`sizes` holds the input size and each hidden size.
"""

import math
from typing import Any

import numpy as np

from lipo_envs.core.jit import compile_kernel
from lipo_rllib.models.simd import (
    LANE_COUNT,
    fill_lanes,
    find_lowest_bit,
    get_nonzero_bits,
    load_first_lanes,
    load_lanes,
    multiply_add,
    select_where_positive,
    store_lanes,
    sum_lanes,
)

TILE_SIZE = LANE_COUNT  # rows, so that a uint64 has a bit for each
MIN_ELU_INPUT = -17.0  # below this, exp(x) - 1 rounds to -1
ELU_DOUBLING_COUNT = 5
#: Taylor's coefficients of (exp(x) - 1) / x, from the highest power.
EXPM1_COEFFICIENTS = tuple(1 / math.factorial(degree) for degree in range(6, 0, -1))

_compile = compile_kernel(_nrt=False)
_compile_inline = compile_kernel(_nrt=False, forceinline=True)
_ONE = np.uint64(1)


@_compile_inline
def _load_padded_lanes(array: np.ndarray, row: int, column: int, column_count: int) -> Any:
    """Return `load_lanes`, with 0 from `column_count` on. A padding unit of a diverged model is not 0."""
    if column + LANE_COUNT <= column_count:
        return load_lanes(array, row, column)
    return load_first_lanes(array, row, column, column_count - column)


@_compile_inline
def _apply_activation(values: Any, is_elu: bool) -> Any:
    """Return the ReLU or the ELU of `values`."""
    zeros = fill_lanes(0)
    if not is_elu:
        return select_where_positive(values, values, zeros)
    margins = multiply_add(values, fill_lanes(1), fill_lanes(-MIN_ELU_INPUT))
    reduced = select_where_positive(margins, values, fill_lanes(MIN_ELU_INPUT))
    reduced = multiply_add(reduced, fill_lanes(0.5**ELU_DOUBLING_COUNT), zeros)
    series = zeros
    for coefficient in EXPM1_COEFFICIENTS:
        series = multiply_add(series, reduced, fill_lanes(coefficient))
    expm1 = multiply_add(series, reduced, zeros)
    for _ in range(ELU_DOUBLING_COUNT):  # exp(2x) - 1 = m (m + 2), for m = exp(x) - 1
        expm1 = multiply_add(expm1, expm1, multiply_add(expm1, fill_lanes(1), expm1))
    return select_where_positive(values, values, expm1)


@_compile_inline
def _differentiate_activation(gradients: Any, outputs: Any, is_elu: bool) -> Any:
    """Return the gradients of the activation's inputs, from its `outputs` and their `gradients`."""
    below_zero = multiply_add(gradients, outputs, gradients) if is_elu else fill_lanes(0)
    return select_where_positive(outputs, gradients, below_zero)


@_compile_inline
def _add_weighted_rows(total: Any, bits: Any, factors: np.ndarray, matrix: np.ndarray, column: int) -> Any:
    """Return `total` plus `factors[i]` times the lanes at `matrix[i, column]`, for each set bit i."""
    while bits:
        index = find_lowest_bit(bits)
        total = multiply_add(fill_lanes(factors[np.uint64(index)]), load_lanes(matrix, index, column), total)
        bits &= bits - _ONE
    return total


@_compile_inline
def _add_row_product(total: Any, rows: np.ndarray, row: int, matrix: np.ndarray, column: int) -> Any:
    """Return `total` plus the lanes of `rows[row] @ matrix` from `column` on."""
    for start in range(0, len(matrix), LANE_COUNT):
        bits = get_nonzero_bits(_load_padded_lanes(rows, row, start, len(matrix)))
        total = _add_weighted_rows(total, bits, rows[row, start:], matrix[start:], column)
    return total


@_compile
def _apply_layer(rows: np.ndarray, layer: np.ndarray, is_elu: bool, outputs: np.ndarray) -> None:
    """Write the activations of `rows` to `outputs`. The last row of `layer` holds the biases."""
    weights = layer[:-1]
    for row in range(len(rows)):
        for column in range(0, layer.shape[1], LANE_COUNT):
            total = _add_row_product(load_lanes(layer, len(weights), column), rows, row, weights, column)
            store_lanes(outputs, row, column, _apply_activation(total, is_elu))


@_compile
def multiply_transposed(matrix: np.ndarray, tile: np.ndarray, products: np.ndarray, first_row: int) -> None:
    """Add `matrix @ tile.T` to the columns of `products` from `first_row` on."""
    for index in range(len(matrix)):
        results = products[index, first_row:]
        for column in range(0, tile.shape[1], LANE_COUNT):
            factors = load_lanes(matrix, index, column)
            for row in range(len(tile)):
                results[row] += sum_lanes(multiply_add(factors, load_lanes(tile, row, column), fill_lanes(0)))


@_compile
def compute_outputs(
    inputs: np.ndarray,
    models: np.ndarray,
    packed: np.ndarray,
    sizes: np.ndarray,
    is_elu: bool,
    activations: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Evaluate each block of the `[block, row, value]` `inputs` with `packed[models[block]]`.

    Writes the `[block, output, row]` `outputs` and the `[block, layer, row, width]` `activations`. If those
    have room for only one tile, each tile overwrites the previous one.
    """
    output_size = outputs.shape[1]
    for block in range(len(inputs)):
        matrix = packed[models[block]]
        block_activations = activations[block % len(activations)]
        for first_row in range(0, inputs.shape[1], TILE_SIZE):
            rows = inputs[block, first_row : first_row + TILE_SIZE]
            start = first_row % activations.shape[2]
            tile = block_activations[0, start : start + len(rows)]
            offset = sizes[0] + 1
            _apply_layer(rows, matrix[:offset], is_elu, tile)
            for layer in range(1, len(block_activations)):
                next_tile = block_activations[layer, start : start + len(rows)]
                _apply_layer(tile, matrix[offset : offset + sizes[layer] + 1], is_elu, next_tile)
                tile = next_tile
                offset += sizes[layer] + 1
            for output in range(output_size):
                outputs[block, output, first_row : first_row + TILE_SIZE] = matrix[-1, output]
            multiply_transposed(matrix[offset : offset + output_size], tile, outputs[block], first_row)


@_compile_inline
def _transpose_bits(words: np.ndarray) -> None:
    """Transpose the square bit matrix of LANE_COUNT uint64 `words`, by exchanging ever smaller blocks."""
    low_bits = np.uint64(0xFFFFFFFF)
    for size in (32, 16, 8, 4, 2, 1):
        shift = np.uint64(size)
        for start in range(0, LANE_COUNT, 2 * size):
            for index in range(np.uint64(start), np.uint64(start + size)):
                differences = ((words[index] >> shift) ^ words[index + shift]) & low_bits
                words[index] ^= differences << shift
                words[index + shift] ^= differences
        low_bits ^= low_bits << (shift >> _ONE)


@_compile
def _add_outer_products(rows: np.ndarray, tile: np.ndarray, words: np.ndarray, totals: np.ndarray) -> None:
    """Add `rows.T @ tile` to `totals`. `words` is overwritten."""
    for start in range(0, len(totals), LANE_COUNT):
        words[:] = 0
        for row in range(len(rows)):
            words[row] = get_nonzero_bits(_load_padded_lanes(rows, row, start, len(totals)))
        _transpose_bits(words)
        for column in range(0, tile.shape[1], LANE_COUNT):
            for offset in range(LANE_COUNT):
                bits = words[offset]
                if bits:
                    index = start + offset
                    total = load_lanes(totals, index, column)
                    total = _add_weighted_rows(total, bits, rows[:, index], tile, column)
                    store_lanes(totals, index, column, total)


@_compile
def _backpropagate_head(
    head: np.ndarray,
    rows: np.ndarray,
    output_gradients: np.ndarray,
    first_row: int,
    head_gradient: np.ndarray,
    row_gradients: np.ndarray,
) -> None:
    """Add to `head_gradient` and write `row_gradients`, from the `[output, row]` `output_gradients`."""
    for output in range(len(output_gradients)):
        factors = output_gradients[output, first_row:]
        lanes = _load_padded_lanes(output_gradients, output, first_row, output_gradients.shape[1])
        head_gradient[-1, output] += sum_lanes(lanes)
        for column in range(0, rows.shape[1], LANE_COUNT):
            total = load_lanes(head_gradient, output, column)
            for row in range(len(rows)):
                total = multiply_add(fill_lanes(factors[row]), load_lanes(rows, row, column), total)
            store_lanes(head_gradient, output, column, total)
    for row in range(len(rows)):
        for column in range(0, rows.shape[1], LANE_COUNT):
            total = fill_lanes(0)
            for output in range(len(output_gradients)):
                factor = output_gradients[output, np.uint64(first_row + row)]
                total = multiply_add(fill_lanes(factor), load_lanes(head, output, column), total)
            store_lanes(row_gradients, row, column, total)


@_compile
def _backpropagate_activation(
    output_gradients: np.ndarray,
    outputs: np.ndarray,
    is_elu: bool,
    tile: np.ndarray,
    layer_gradient: np.ndarray,
) -> None:
    """Write the gradients before the activation to `tile`, and add their sum to the biases' gradient."""
    for column in range(0, tile.shape[1], LANE_COUNT):
        total = load_lanes(layer_gradient, len(layer_gradient) - 1, column)
        for row in range(len(tile)):
            gradients = _load_padded_lanes(output_gradients, row, column, output_gradients.shape[1])
            gradients = _differentiate_activation(gradients, load_lanes(outputs, row, column), is_elu)
            store_lanes(tile, row, column, gradients)
            total = multiply_add(gradients, fill_lanes(1), total)
        store_lanes(layer_gradient, len(layer_gradient) - 1, column, total)


@_compile
def multiply_rows(rows: np.ndarray, matrix: np.ndarray, products: np.ndarray) -> None:
    """Write `rows @ matrix` to `products`."""
    for row in range(len(rows)):
        for column in range(0, matrix.shape[1], LANE_COUNT):
            store_lanes(products, row, column, _add_row_product(fill_lanes(0), rows, row, matrix, column))


@_compile
def _transpose_hidden_layers(matrix: np.ndarray, sizes: np.ndarray, transposed: np.ndarray) -> None:
    """Write the `[output, input]` weights of each layer but the first to `transposed[layer]`."""
    offset = 0
    for layer in range(1, len(transposed)):
        offset += sizes[layer - 1] + 1
        weights = matrix[offset : offset + sizes[layer]]
        layer_transposed = transposed[layer]
        for index in range(len(weights)):
            for unit in range(weights.shape[1]):
                layer_transposed[unit, index] = weights[index, unit]


@_compile
def compute_gradients(
    inputs: np.ndarray,
    packed: np.ndarray,
    sizes: np.ndarray,
    is_elu: bool,
    activations: np.ndarray,
    output_gradients: np.ndarray,
    has_head: bool,
    workspace: np.ndarray,
    words: np.ndarray,
    packed_gradients: np.ndarray,
    input_gradients: np.ndarray,
    first_input: int,
) -> None:
    """Backpropagate `compute_outputs`, with a block for each model. The first five arguments are its own.

    Args:
        activations: Those of all rows.
        output_gradients: `[model, output, row]` or, without a head, `[model, row, unit]` of the last layer.
        has_head: Whether `packed` has one.
        workspace: `[2 + layer, width, width]` zeros.
        words: LANE_COUNT uint64 values, which are overwritten.
        packed_gradients: The gradients of `packed` are added to it.
        input_gradients: The `[model, value, row]` gradients of `inputs` are added to it, unless it is empty.
        first_input: The first value whose gradient is needed.
    """
    layer_count = activations.shape[1]
    head_offset = packed.shape[1] - (output_gradients.shape[1] + 1 if has_head else 0)
    transposed = workspace[2:]
    for model in range(len(inputs)):
        matrix = packed[model]
        gradient = packed_gradients[model]
        _transpose_hidden_layers(matrix, sizes, transposed)
        for first_row in range(0, inputs.shape[1], TILE_SIZE):
            stop_row = first_row + TILE_SIZE
            outputs = activations[model, -1, first_row:stop_row]
            tile = workspace[0, : len(outputs)]
            products = workspace[1, : len(outputs)]
            if has_head:
                head, head_gradient = matrix[head_offset:], gradient[head_offset:]
                _backpropagate_head(
                    head, outputs, output_gradients[model], first_row, head_gradient, products
                )
            gradients = products if has_head else output_gradients[model, first_row:stop_row]
            offset = head_offset
            for layer in range(layer_count - 1, -1, -1):
                layer_gradient = gradient[offset - sizes[layer] - 1 : offset]
                offset -= len(layer_gradient)
                _backpropagate_activation(gradients, outputs, is_elu, tile, layer_gradient)
                if layer:
                    outputs = activations[model, layer - 1, first_row:stop_row]
                    _add_outer_products(outputs, tile, words, layer_gradient[:-1])
                    multiply_rows(tile, transposed[layer], products)
                    gradients = products
            _add_outer_products(inputs[model, first_row:stop_row], tile, words, gradient[: sizes[0]])
            weights = matrix[first_input : input_gradients.shape[1]]
            multiply_transposed(weights, tile, input_gradients[model, first_input:], first_row)


@_compile
def scatter_columns(rows: np.ndarray, columns: np.ndarray, results: np.ndarray) -> None:
    """Set `results[:, columns]` to the first `len(columns)` columns of `rows`."""
    for row in range(len(rows)):
        for index in range(len(columns)):
            results[row, np.uint64(columns[index])] = rows[row, index]
