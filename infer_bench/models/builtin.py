"""The two catalogue models that no library has."""

from typing import Any

import numpy as np
import torch
from torch import nn

from infer_bench.core.manifest import Preprocess

LENET_PREPROCESS = Preprocess("stretch", mean=(0.1307,), std=(0.3081,))
_TRAINING_STEPS, _TRAINING_BATCH = 1500, 64


class LeNet5(nn.Module):
    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 6, 5, padding=2)
        self.conv2 = nn.Conv2d(6, 16, 5)
        self.fc1 = nn.Linear(400, 120)
        self.fc2 = nn.Linear(120, 84)
        self.fc3 = nn.Linear(84, num_classes)
        self.relu, self.pool = nn.ReLU(), nn.MaxPool2d(2)

    def forward(self, image: Any) -> Any:
        maps = self.pool(self.relu(self.conv1(image)))
        maps = self.pool(self.relu(self.conv2(maps)))
        return self.fc3(self.relu(self.fc2(self.relu(self.fc1(maps.flatten(1))))))


class Lstm(nn.Module):
    """A classifier of sequences with 128 features a step."""

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.lstm = nn.LSTM(128, 256, num_layers=2, batch_first=True)
        self.fc = nn.Linear(256, num_classes)

    def forward(self, sequence: Any) -> Any:
        return self.fc(self.lstm(sequence)[0][:, -1])


def train(model: LeNet5, pictures: np.ndarray, labels: np.ndarray) -> None:
    """Train for a fixed number of steps, so that the time does not depend on the amount of data."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as fast for so small a model, and the same result on any core count
    padded = torch.from_numpy(np.pad(pictures, ((0, 0), (2, 2), (2, 2))))
    targets = torch.from_numpy(labels.astype("int64"))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=_TRAINING_STEPS)
    for _ in range(_TRAINING_STEPS):
        chosen = torch.randint(len(targets), (_TRAINING_BATCH,))
        top, left = torch.randint(5, (2,)).tolist()
        shifted = padded[chosen, None, top : top + 28, left : left + 28] / 255
        inputs = (shifted - LENET_PREPROCESS.mean[0]) / LENET_PREPROCESS.std[0]
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), targets[chosen]).backward()
        optimizer.step()
        schedule.step()
    torch.set_num_threads(threads)
