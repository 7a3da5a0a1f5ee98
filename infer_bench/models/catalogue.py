"""The models that have a name here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    library: str  # timm, torchvision, or `own` for the two defined in this package
    architecture: str
    input: str
    parameters_m: float
    twin: str | None = None  # torchvision's version, whose checkpoints name the layers otherwise


CATALOGUE = {
    "lenet5": Entry("own", "lenet5", "1x28x28", 0.06),
    "resnet18": Entry("timm", "resnet18.a1_in1k", "3x224x224", 11.69),
    "resnet50": Entry("timm", "resnet50.a1_in1k", "3x224x224", 25.56),
    "resnetv2_50": Entry("timm", "resnetv2_50.a1h_in1k", "3x224x224", 25.55),
    "inception_v1": Entry("torchvision", "googlenet", "3x224x224", 6.62),
    "inception_v3": Entry("timm", "inception_v3.tv_in1k", "3x299x299", 23.83),
    "inception_v4": Entry("timm", "inception_v4.tf_in1k", "3x299x299", 42.68),
    "inception_resnet_v2": Entry("timm", "inception_resnet_v2.tf_in1k", "3x299x299", 55.84),
    "mobilenet_v1": Entry("timm", "mobilenetv1_100.ra4_e3600_r224_in1k", "3x224x224", 4.23),
    "mobilenet_v2": Entry("timm", "mobilenetv2_100.ra_in1k", "3x224x224", 3.50, "mobilenet_v2"),
    "mobilenet_v3": Entry(
        "timm", "mobilenetv3_large_100.ra_in1k", "3x224x224", 5.48, "mobilenet_v3_large"
    ),
    "vgg16": Entry("timm", "vgg16.tv_in1k", "3x224x224", 138.36, "vgg16"),
    "lstm": Entry("own", "lstm", "32x128", 0.92),
}
ALIASES = {"lenet": "lenet5", "googlenet": "inception_v1"}
