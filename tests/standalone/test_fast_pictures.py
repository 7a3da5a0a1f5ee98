"""Fast preprocessing gives nearly the makers' pixels, whatever the picture and the input."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from infer_bench.core.manifest import Input, Preprocess
from infer_bench.core.task import RESIZES
from infer_bench.standalone import picture_input
from infer_bench.standalone.array_samples import normalise
from infer_bench.standalone.fast_pictures import FastPreprocessing

PLAIN = {"scale": 255, "mean": (0,), "std": (1,)}
RGB = Input("x", "float32", (3, 32, 48))


def ramps(width, height):
    """Red rises to the right and green downwards, so each pixel says where it came from."""
    y, x = (np.indices((height, width)) + 0.5) / np.reshape((height, width), (2, 1, 1))
    return np.stack([255 * x, 255 * y, np.full_like(x, 40)], -1).round().astype("u1")


def makers(image, spec, how):
    return normalise(picture_input.to_pixels(image, spec, how), spec, how)


def fast(pixels, spec, how, bgr=False):
    return FastPreprocessing(spec, how).sample(pixels, pixels.shape[1::-1], bgr)


def of_file(file, spec, how):
    own = FastPreprocessing(spec, how)
    image, size = picture_input.decode_at_least(file, None, own.needed_size)
    return own.sample(np.asarray(image), size, False), image.size, size


@given(
    st.integers(40, 900),
    st.integers(40, 900),
    st.sampled_from(RESIZES),
    st.sampled_from(["bilinear", "bicubic"]),
)
def test_each_pixel_comes_from_the_makers_place(width, height, resize, interpolation):
    how, pixels = Preprocess(resize, interpolation=interpolation, **PLAIN), ramps(width, height)
    _, _, across, down = picture_input.placement((width, height), (48, 32), how)
    one_pixel = 255 / min(across, down)  # how far a ramp rises over one pixel of the input
    error = fast(pixels, RGB, how) - makers(Image.fromarray(pixels), RGB, how)
    assert np.abs(error).max() <= 2 + one_pixel / 2
    assert np.abs(error.mean((1, 2))).max() <= 0.6 + one_pixel / 10


@given(
    st.sampled_from([1, 2, 3, 7, 4001]), st.sampled_from([1, 2, 5, 3000]), st.sampled_from(RESIZES)
)
def test_a_dot_or_a_strip_keeps_its_colour(width, height, resize):
    how = Preprocess(resize, **PLAIN)
    pixels = np.broadcast_to(np.array([200, 100, 7], "u1"), (height, width, 3))
    assert np.array_equal(fast(pixels, RGB, how), makers(Image.fromarray(pixels), RGB, how))


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "uint8"])
@pytest.mark.parametrize("shape", [(3, 16, 24), (16, 24, 3), (1, 16, 24), (16, 24, 1)])
@pytest.mark.parametrize("channels", ["rgb", "bgr"])
def test_every_layout_type_and_order_is_normalised_as_the_makers_do(dtype, shape, channels):
    spec, grey = Input("x", dtype, shape), {"mean": (0.4,), "std": (0.3,)} if 1 in shape else {}
    how = Preprocess("letterbox", channels=channels, **grey)
    pixels = np.full((50, 50, 3), (250, 120, 10), "u1")
    wanted = makers(Image.fromarray(pixels), spec, how)
    for got in (fast(pixels, spec, how), fast(pixels[..., ::-1], spec, how, bgr=True)):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert got.astype("f8") == pytest.approx(wanted, abs=2e-3)


def test_fine_detail_is_averaged_and_does_not_alias():
    noise = np.random.default_rng(0).integers(0, 256, (512, 768, 3), "u1")
    assert fast(noise, RGB, Preprocess("stretch", **PLAIN)).std() < noise.std() / 6


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_large_jpeg_is_decoded_small_and_upright(orientation):
    file, exif, how = io.BytesIO(), Image.Exif(), Preprocess("letterbox", **PLAIN)
    exif[0x0112] = orientation
    Image.fromarray(ramps(604, 300)).save(file, "JPEG", quality=95, subsampling=0, exif=exif)
    whole = picture_input.decode(file)
    got, decoded, size = of_file(file, RGB, how)
    assert size == whole.size == ((604, 300) if orientation < 5 else (300, 604))
    assert sorted(decoded) == ([38, 76] if orientation == 1 else [75, 151])
    assert np.abs(got - makers(whole, RGB, how)).mean() < 1


@pytest.mark.parametrize("mode", ["L", "CMYK"])
def test_a_jpeg_in_other_colours_is_read_as_the_makers_read_it(mode):
    file, how = io.BytesIO(), Preprocess(**PLAIN)
    Image.fromarray(ramps(600, 400)).convert(mode).save(file, "JPEG", quality=95)
    wanted = makers(picture_input.decode(file), RGB, how)
    assert np.abs(of_file(file, RGB, how)[0] - wanted).mean() < 1
