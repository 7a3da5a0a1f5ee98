"""The models that have a name here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    library: str  # timm, torchvision, or `own` for the two defined in this package
    architecture: str
    input: str
    parameters_m: float
    gmacs: float
    twin: str | None = None  # torchvision's version, whose checkpoints name the layers otherwise


CATALOGUE = {
    "lenet5": Entry("own", "lenet5", "1x28x28", 0.06, 0.0004),
    "resnet18": Entry("timm", "resnet18.a1_in1k", "3x224x224", 11.69, 1.82),
    "resnet50": Entry("timm", "resnet50.a1_in1k", "3x224x224", 25.56, 4.11),
    "resnetv2_50": Entry("timm", "resnetv2_50.a1h_in1k", "3x224x224", 25.55, 4.11),
    "inception_v1": Entry("torchvision", "googlenet", "3x224x224", 6.62, 1.5),
    "inception_v3": Entry("timm", "inception_v3.tv_in1k", "3x299x299", 23.83, 5.73),
    "inception_v4": Entry("timm", "inception_v4.tf_in1k", "3x299x299", 42.68, 12.28),
    "inception_resnet_v2": Entry("timm", "inception_resnet_v2.tf_in1k", "3x299x299", 55.84, 13.18),
    "mobilenet_v1": Entry("timm", "mobilenetv1_100.ra4_e3600_r224_in1k", "3x224x224", 4.23, 0.58),
    "mobilenet_v2": Entry(
        "timm", "mobilenetv2_100.ra_in1k", "3x224x224", 3.50, 0.31, "mobilenet_v2"
    ),
    "mobilenet_v3": Entry(
        "timm", "mobilenetv3_large_100.ra_in1k", "3x224x224", 5.48, 0.23, "mobilenet_v3_large"
    ),
    "vgg16": Entry("timm", "vgg16.tv_in1k", "3x224x224", 138.36, 15.47, "vgg16"),
    "lstm": Entry("own", "lstm", "32x128", 0.92, 0.03),
}
ALIASES = {"lenet": "lenet5", "googlenet": "inception_v1"}
