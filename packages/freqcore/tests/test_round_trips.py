"""Every inverse on rebuilt, converted, packed and edited bands returns the correct image or raises a `ValueError`."""

import copy
import pickle
from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

import freqcore as fc

filter_names = st.sampled_from(["pkva", "pkva8", "pkva6", "orthonormal"])
pyramid_names = st.sampled_from(["9-7", "5-3"])
scale_levels = st.lists(st.integers(0, 4), min_size=1, max_size=3)
wavelet_settings = {
    "wavelet": st.sampled_from(["haar", "db4", "bior2.2"]),
    "mode": st.sampled_from(["periodization", "zero"]),
}
# Forward, inverse, levels, and the settings that both take.
TRANSFORMS = {
    "dwt": (fc.dwt, fc.idwt, st.integers(1, 3), wavelet_settings),
    "pyramid": (fc.laplacian_pyramid, fc.ilaplacian_pyramid, st.integers(1, 3), {"filters": pyramid_names}),
    "dfb": (fc.dfb, fc.idfb, st.integers(1, 4), {"filters": filter_names}),
    "contourlet": (fc.contourlet, fc.icontourlet, scale_levels, {"filters": filter_names, "pyramid": pyramid_names}),
    "wbct": (fc.wbct, fc.iwbct, st.integers(1, 4), {"filters": filter_names}),
    "nsct": (fc.nsct, fc.insct, st.lists(st.integers(0, 2), min_size=1, max_size=2), {}),
}
every_transform = pytest.mark.parametrize("name", TRANSFORMS)
assert_equal_images = partial(assert_close, atol=1e-4, rtol=0, check_dtype=False)


def draw_case(data, name):
    """Return an image, the configured transform, its inverse, and the settings."""
    forward, inverse, levels, strategies = TRANSFORMS[name]
    height, width, seed = data.draw(st.tuples(st.integers(1, 30), st.integers(1, 30), st.integers(0, 1000)))
    options = data.draw(st.fixed_dictionaries(strategies))
    x = torch.rand(2, 2, height, width, generator=torch.Generator().manual_seed(seed))
    return x, partial(forward, levels=data.draw(levels), **options), inverse, options


def rebuild_bands(bands, size=None):
    """Return the same tensors without any recorded setting."""
    if isinstance(bands, fc.Subbands):
        return fc.Subbands(list(bands), size)
    return fc.Bands(bands.low, [list(band) if isinstance(band, fc.Subbands) else band for band in bands.high], size)


@every_transform
@given(st.data())
def test_rebuilt_bands_invert_or_name_the_missing_setting(name, data):
    x, forward, inverse, options = draw_case(data, name)
    bands = forward(x)
    assert_equal_images(inverse(rebuild_bands(bands, x.shape[-2:]), **options), x)
    for missing_name in [*options, "size"]:
        remaining_options = {key: value for key, value in options.items() if key != missing_name}
        try:
            actual = inverse(
                rebuild_bands(bands, None if missing_name == "size" else x.shape[-2:]), **remaining_options
            )
        except ValueError as error:
            assert f"do not record their {missing_name}" in str(error)
        else:
            assert_equal_images(actual[..., : x.shape[-2], : x.shape[-1]], x)


@every_transform
@settings(max_examples=10)
@given(st.data())
def test_moved_bands_invert(name, data):
    x, forward, inverse, _ = draw_case(data, name)
    bands = forward(x)
    for moved_bands in (
        bands.map(torch.Tensor.double),
        bands.map(lambda band: band.mT.contiguous().mT),
        copy.deepcopy(bands),
        pickle.loads(pickle.dumps(bands)),
        tree_unflatten(*tree_flatten(bands)),
    ):
        assert_equal_images(inverse(moved_bands), x)
    assert_equal_images(inverse(bands.map(lambda band: band[1])), x[1])
    assert inverse(bands.map(lambda band: band.to("meta"))).shape == x.shape


@every_transform
@settings(max_examples=10)
@given(st.data())
def test_edited_bands_invert_linearly(name, data):
    x, forward, inverse, _ = draw_case(data, name)
    bands = forward(x)
    assert_equal_images(inverse(tree_map(torch.sub, bands, forward(x.flip(-1)))), x - x.flip(-1))
    selected_band = data.draw(st.sampled_from(tree_leaves(bands)))
    only_selected = inverse(bands.map(lambda band: band * (band is selected_band)))
    selected_band.zero_()
    assert_equal_images(inverse(bands) + only_selected, x)


@given(st.data())
def test_packed_bands_invert_or_name_the_missing_setting(data):
    x, forward, _, options = draw_case(data, "wbct")
    packed, options = fc.pack_wbct(forward(x)), options | {"levels": forward.keywords["levels"]}
    assert_equal_images(fc.iwbct(fc.unpack_wbct(packed)), x)
    assert_equal_images(fc.iwbct(fc.unpack_wbct(2 * packed, size=x.shape[-2:], **options)), 2 * x)
    for missing_name in options:
        with pytest.raises(ValueError, match=f"do not record their {missing_name}"):
            fc.unpack_wbct(2 * packed, **options | {missing_name: None})
    with pytest.raises(ValueError, match="were made with"):
        fc.unpack_wbct(packed, options["levels"] % 4 + 1)


@pytest.mark.parametrize(
    ("name", "options", "missing_name"),
    [
        ("dwt", {"wavelet": "db4"}, "wavelet"),
        ("dwt", {}, "wavelet"),
        ("pyramid", {"filters": "5-3"}, "filters"),
        ("contourlet", {"pyramid": "5-3"}, "pyramid"),
    ],
)
def test_an_inverse_assumes_no_default(name, options, missing_name):
    forward, inverse, *_ = TRANSFORMS[name]
    bands = forward(torch.rand(16, 16), **options)
    with pytest.raises(ValueError, match=f"pass the forward transform's value as {missing_name}="):
        inverse(fc.Bands(bands.low, bands.high))


@every_transform
def test_bands_of_another_transform_are_rejected(name):
    x = torch.rand(3, 16, 16)
    for other_name, (forward, *_) in TRANSFORMS.items():
        if other_name != name:
            with pytest.raises((ValueError, TypeError)):
                TRANSFORMS[name][1](forward(x))


@every_transform
def test_a_band_of_the_wrong_shape_or_device_is_rejected(name):
    forward, inverse, *_ = TRANSFORMS[name]
    bands = forward(torch.rand(2, 16, 16), **({"levels": (2, 0)} if name == "contourlet" else {}))
    for selected_band in tree_leaves(bands):
        for invalid_band in (selected_band[:1], selected_band[..., :1], selected_band.to("meta")):
            with pytest.raises(ValueError):
                inverse(bands.map(lambda band, old=selected_band, new=invalid_band: new if band is old else band))


@pytest.mark.parametrize("name", [name for name in TRANSFORMS if name != "nsct"])
@pytest.mark.parametrize("size", [(8, 8), (17, 16), (2, 16, 16)])
def test_a_size_that_contradicts_the_bands_is_rejected(name, size):
    forward, inverse, *_ = TRANSFORMS[name]
    with pytest.raises(ValueError, match="does not match size"):
        inverse(replace(forward(torch.rand(2, 16, 16)), size=size))


def test_wbct_details_from_different_filters_are_rejected():
    x = torch.rand(16, 16)
    bands = fc.wbct(x)
    bands.high[2] = fc.wbct(x, filters="orthonormal").high[2]
    with pytest.raises(ValueError, match="same subband count and filters"):
        fc.iwbct(bands)
