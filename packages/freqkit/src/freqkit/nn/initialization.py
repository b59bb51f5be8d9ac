"""Weight initialisation that several tasks share."""

from torch import nn


def initialize_offset_encoder(encoder: nn.Module, output_layer: nn.Linear) -> None:
    """Give the convolutions of `encoder` unit-gain He weights, and zero `output_layer` so that it first predicts 0."""
    for layer in encoder.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    nn.init.zeros_(output_layer.weight)
    nn.init.zeros_(output_layer.bias)
