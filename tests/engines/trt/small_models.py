"""Narrow members of the five families, and a transformer, for 3 x 32 x 32 pictures."""

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import nn
from torchvision.models import mobilenetv3, vgg
from torchvision.models.inception import BasicConv2d
from torchvision.models.resnet import BasicBlock, Bottleneck


def _classifier(*layers, width):
    stem = BasicConv2d(3, 16, kernel_size=3, stride=2), nn.MaxPool2d(3, 2, ceil_mode=True)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)
    return nn.Sequential(*stem, *layers, *head)


def lenet():
    maps = nn.Conv2d(3, 6, 5), nn.ReLU(), nn.AvgPool2d(2), nn.Conv2d(6, 16, 5), nn.Tanh()
    return nn.Sequential(*maps, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(400, 10))


def resnet():
    projection = nn.Sequential(nn.Conv2d(16, 32, 1, 2, bias=False), nn.BatchNorm2d(32))
    return _classifier(BasicBlock(16, 16), Bottleneck(16, 8, 2, projection), width=32)


class _Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        wide = BasicConv2d(16, 8, kernel_size=(1, 7), padding=(0, 3))
        tall = BasicConv2d(8, 8, kernel_size=(7, 1), padding=(3, 0))
        pooled = nn.Sequential(nn.AvgPool2d(3, 1, 1), BasicConv2d(16, 8, kernel_size=1))
        plain = BasicConv2d(16, 8, kernel_size=1)
        self.branches = nn.ModuleList([plain, nn.Sequential(wide, tall), pooled])

    def forward(self, x):
        return torch.cat([branch(x) for branch in self.branches], 1)


def inception():
    return _classifier(_Mixed(), width=24)


def mobilenet():
    shape = mobilenetv3.InvertedResidualConfig(16, 5, 48, 16, True, "HS", 1, 1, 1.0)
    return _classifier(mobilenetv3.InvertedResidual(shape, nn.BatchNorm2d), nn.ReLU6(), width=16)


def vgg_net():
    head = nn.Flatten(), nn.Linear(1024, 32), nn.ReLU(), nn.Dropout(), nn.Linear(32, 10)
    return nn.Sequential(vgg.make_layers([8, "M", 16, 16, "M"]), *head)


def transformer():
    return VisionTransformer(32, 8, num_classes=10, embed_dim=32, depth=1, num_heads=2)
