from dataclasses import fields

import pytest
import torch
from torch import nn

from freqkit.config import Adam
from freqkit.training.optimizers import OPTIMIZERS, create_optimizer


def test_every_optimizer_but_the_default_has_a_config_field():
    assert OPTIMIZERS.keys() - {field.name for field in fields(Adam)} == {"adam"}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_selected_optimizer_updates_its_preallocated_state_in_place(name):
    parameter, settings = nn.Parameter(torch.zeros(2, 3)), Adam() if name == "adam" else Adam(**{name: True})
    optimizer = create_optimizer([parameter], settings, torch.float32)
    initial_state, parameter.grad = dict(optimizer.state[parameter]), torch.ones(2, 3)
    optimizer.step(0, 0.1)
    assert type(optimizer) is OPTIMIZERS[name] and parameter.sum() < 0
    assert {key: id(x) for key, x in optimizer.state[parameter].items()} == {k: id(x) for k, x in initial_state.items()}
