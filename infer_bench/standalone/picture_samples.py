"""The preprocessing of a picture, by the sweep's flags or by the user's function."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from .array_samples import Arrays, normalise
from .own_code import OwnCode

if TYPE_CHECKING:
    from PIL.Image import Image

OTHER_INPUTS_FILE = "other_inputs.npz"


def takes_pictures(deployment: dict[str, Any]) -> bool:
    return bool(deployment["preprocess"] or deployment["preprocess_function"])


class Preprocessor:
    """Inputs that a picture does not fill get the values that the sweep made up."""

    def __init__(
        self, folder: Path, deployment: dict[str, Any], specs: Sequence[Any], code: OwnCode
    ) -> None:
        self._deployment, self._specs = deployment, specs
        self._main = next((spec for spec in specs if spec.image_layout), specs[0])
        function = deployment["preprocess_function"]
        self._own = function and code.function(function, self._copied)
        self._others: Arrays = {}
        if (folder / OTHER_INPUTS_FILE).exists():
            names = [spec.name for spec in specs if spec is not self._main]
            with np.load(folder / OTHER_INPUTS_FILE) as stored:
                self._others = {name: stored[f"arr_{n}"] for n, name in enumerate(names)}

    def sample(self, image: "Image") -> Arrays:
        sample = self._filled_by(image)
        lacking = [spec.name for spec in self._specs if spec.name not in sample]
        if lacking and not self._deployment["other_inputs_were_made_up"]:
            raise ValueError(
                f"a picture does not fill {', '.join(lacking)}, which the sweep took from your "
                "data. Give .npz with an array for each input"
            )
        return {name: self._others[name].copy() for name in lacking} | sample

    def made_up_sample(self, pixels: np.ndarray) -> Arrays:
        """A self-test sample. Its other inputs are made up, whatever the sweep's data had."""
        from PIL.Image import fromarray

        return self._others | self._filled_by(fromarray(pixels))

    def _filled_by(self, image: "Image") -> Arrays:
        if self._own:
            return self._own(image.copy())  # the function may resize it in place
        if not (self._main.image_layout and self._deployment["preprocess"]):
            raise ValueError("this model takes no pictures. Give it .npy or .npz")
        from .picture_input import to_pixels

        how = SimpleNamespace(**self._deployment["preprocess"])
        return {self._main.name: normalise(to_pixels(image, self._main, how), self._main, how)}

    def _copied(self, result: Any) -> Arrays:
        given = result if isinstance(result, dict) else {self._main.name: result}
        specs = (spec for spec in self._specs if spec.name in given)
        return {s.name: np.asarray(given[s.name]).astype(s.dtype).reshape(s.shape) for s in specs}
