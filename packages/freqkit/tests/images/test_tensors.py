"""Conversions between PIL images and tensors."""

import numpy as np
import pytest
import torch

from block_image import RGB_IMAGE, RGB_PIXELS, compute_mean_error
from freqkit.images import decoding, to_image, to_rgb, to_tensor, to_tensors


def test_tensors_round_trip_and_are_clamped_and_rounded():
    tensor = to_tensor(RGB_IMAGE)
    assert tensor.dtype == torch.float32 and np.allclose(tensor.permute(1, 2, 0), RGB_PIXELS / 255)
    assert to_image(tensor) == RGB_IMAGE
    ramp = torch.tensor([[[-1, 0.4 / 255, 0.6 / 255, 2]]], dtype=torch.bfloat16, requires_grad=True)
    assert compute_mean_error(to_image(ramp), [[0, 0, 1, 255]]) == 0


def test_to_tensors_does_not_convert_a_decoded_image_again(monkeypatch):
    image = to_rgb(RGB_IMAGE)
    monkeypatch.setattr(decoding, "to_rgb", lambda *_: pytest.fail("the image was converted again"))
    assert np.allclose(to_tensors([image, image]).permute(0, 2, 3, 1), RGB_PIXELS / 255)
