"""The built-in encoder `grid`, for small grids with many channels."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from operator import getitem
from typing import Any

import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from lipo_envs import InputError
from lipo_envs.core.space_layout import Layout

MAX_LAYERS = 16
MAX_CHANNELS = 512
MAX_FEATURE_MAP_SIZE = 1_000_000


class GridEncoder(nn.Module):
    """Applies 3 × 3 convolutions that keep the size to each grid: a Box or MultiBinary of two or three axes.

    Other parts of the observation are flattened, and one-hot if they are discrete. A value x enters as
    sign(x) · log(1 + |x|), so that counters and timers do not outweigh flags.

    Args:
        channels: The output channels of each convolution.
        channels_first: Whether grids are `[channel, height, width]`. By default the channels are last.

    Raises:
        InputError: An option is out of range, or `observation_space` has no grid.
    """

    def __init__(
        self, observation_space: Space, channels: Sequence[int] = (32, 32), channels_first: bool = False
    ) -> None:
        super().__init__()
        if not (
            isinstance(channels, list | tuple)
            and 1 <= len(channels) <= MAX_LAYERS
            and all(type(count) is int and 1 <= count <= MAX_CHANNELS for count in channels)
        ):
            raise InputError(
                f"channels={channels!r} must be a list of 1 to {MAX_LAYERS} integers from 1 to {MAX_CHANNELS}"
            )
        self.channels_first = channels_first
        self.leaves = Layout([observation_space] * 2, [spaces.Discrete(1)] * 2).leaves
        #: By the index of the leaf.
        self.convolutions = nn.ModuleDict()
        for index, leaf in enumerate(self.leaves):
            if len(leaf.space.shape) in (2, 3) and not leaf.one_hots:
                self.convolutions[str(index)] = self._create_convolutions(leaf.space.shape, channels)
        if not self.convolutions:
            raise InputError(f"the observation space {observation_space} has no Box of two or three axes")

    def _create_convolutions(self, shape: tuple[int, ...], channels: Sequence[int]) -> nn.Module:
        input_channels = 1 if len(shape) == 2 else shape[0 if self.channels_first else 2]
        feature_map_size = math.prod(shape) // input_channels * max(channels)
        if feature_map_size > MAX_FEATURE_MAP_SIZE:
            raise InputError(
                f"a grid of shape {shape} gives {feature_map_size:,} features, and the limit is "
                f"{MAX_FEATURE_MAP_SIZE:,}. Lower channels, or give no encoder"
            )
        layers = nn.Sequential()
        for input_count, output_count in pairwise([input_channels, *channels]):
            convolution = nn.Conv2d(input_count, output_count, 3, padding=1)
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
            nn.init.zeros_(convolution.bias)  # type: ignore[arg-type]
            layers.extend([convolution, nn.ReLU(inplace=True)])
        return layers

    def forward(self, observations: Any) -> Tensor:
        features = []
        for index, leaf in enumerate(self.leaves):
            values = reduce(getitem, leaf.path, observations)
            if leaf.one_hots:
                entries = values.reshape(-1, len(leaf.one_hots))
                for entry, columns in enumerate(leaf.one_hots):
                    features.append(
                        nn.functional.one_hot(entries[:, entry] - min(columns), len(columns)).float()
                    )
                continue
            values = values.sign() * values.abs().log1p()
            if str(index) not in self.convolutions:
                features.append(values.reshape(-1, math.prod(leaf.space.shape)))
                continue
            if len(leaf.space.shape) == 2:
                values = values[:, None]
            elif not self.channels_first:
                values = values.permute(0, 3, 1, 2)
            features.append(self.convolutions[str(index)](values).flatten(1))
        return torch.cat(features, dim=1)
