"""Encoders as users would write them, valid and invalid."""

import math

import numpy as np
import torch
from torch import nn


class Mlp(nn.Module):
    def __init__(self, observation_space, width=8):
        super().__init__()
        input_size = math.prod(observation_space.shape)
        self.layers = nn.Sequential(nn.Linear(input_size, width), nn.ReLU(), nn.Linear(width, width))

    def forward(self, observations):
        return self.layers(observations.flatten(1)).tanh()


class Residual(Mlp):
    def forward(self, observations):
        return super().forward(observations) + observations[:, :1]


class Untraceable(Mlp):
    def forward(self, observations):
        return super().forward(observations) if len(observations) else observations


class PartlyFrozen(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.frozen = nn.LazyLinear(4)
        self.frozen(torch.zeros(1, *observation_space.shape))
        self.frozen.requires_grad_(False)
        self.normalization = nn.BatchNorm1d(4)
        self.dropout = nn.Dropout()
        self.gain = nn.Parameter(torch.tensor(2.0))
        self.register_buffer("order", torch.from_numpy(np.random.permutation(4)))
        self.register_buffer("floor", torch.full((4,), -math.inf))

    def forward(self, observations):
        features = self.dropout(self.normalization(self.frozen(observations)))
        return self.gain * features[:, self.order].maximum(self.floor)


class Recorder(nn.Module):
    last_observations = None

    def __init__(self, observation_space):
        super().__init__()

    def forward(self, observations):
        Recorder.last_observations = observations
        return observations["grid"].div_(2).flatten(1)


class Faulty(nn.Module):
    def __init__(self, observation_space, fault):
        super().__init__()
        self.fault = fault
        self.register_buffer("call_count", torch.zeros(()))

    def forward(self, observations):
        if self.fault == "state":
            self.call_count += 1
        return {
            "state": observations,
            "dropout": nn.functional.dropout(observations + 1),
            "batch": observations - observations.mean(0),
            "shape": observations[:, None],
            "tuple": (observations,),
            "nan": observations / observations,
        }[self.fault]
