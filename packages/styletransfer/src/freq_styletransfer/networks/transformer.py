"""StyTr2's transformer (Deng et al., 2022). Token maps are (B, rows, columns, width), one token per 8x8 patch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from freq_styletransfer.config import TransformerShape

PATCH_SIZE, CAPE_SIDE_LENGTH = 8, 18


def pool_adaptively(tokens: Tensor, side_length: int) -> Tensor:
    """Average-pool (B, H, W, C) to `side_length` by two matrix products: MPS supports only divisible sizes."""

    def create_matrix(size: int) -> Tensor:
        cells, positions = (torch.arange(count, device=tokens.device) for count in (side_length, size))
        overlaps = (cells[:, None] * size < (positions + 1) * side_length) & (
            positions * side_length < (cells[:, None] + 1) * size
        )
        return overlaps / overlaps.sum(1, keepdim=True)

    with torch.autocast(tokens.device.type, enabled=False):
        dtype = torch.promote_types(tokens.dtype, torch.float32)
        vertical, horizontal = (create_matrix(size).to(dtype) for size in tokens.shape[1:3])
        rows = (vertical @ tokens.to(dtype).flatten(2)).unflatten(2, tokens.shape[2:])
        return (horizontal @ rows).to(tokens.dtype)


class Attention(nn.Module):
    """Multi-head attention between token maps."""

    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.heads, self.dropout = shape.heads, shape.dropout
        self.in_proj, self.out_proj = nn.Linear(shape.width, 3 * shape.width), nn.Linear(shape.width, shape.width)
        for layer in (self.in_proj, self.out_proj):
            nn.init.zeros_(layer.bias)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attend from `query` to `key` and `value`, which are broadcast if their batch size is 1."""
        parts = zip((query, key, value), self.in_proj.weight.chunk(3), self.in_proj.bias.chunk(3), strict=True)
        projected = (F.linear(*part).flatten(1, 2).unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        q, k, v = (x.expand(len(query), -1, -1, -1) for x in projected)
        attended = F.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout * self.training)
        return self.out_proj(attended.transpose(1, 2).reshape(query.shape))


class TransformerLayer(nn.Module):
    """A post-norm layer: one self-attention in an encoder, or two cross-attentions to the style in the decoder."""

    def __init__(self, shape: TransformerShape, attention_count: int) -> None:
        super().__init__()
        self.attentions = nn.ModuleList(Attention(shape) for _ in range(attention_count))
        self.norms = nn.ModuleList(nn.LayerNorm(shape.width) for _ in range(attention_count + 1))
        self.linear1, self.linear2 = nn.Linear(shape.width, shape.hidden), nn.Linear(shape.hidden, shape.width)
        self.drop = nn.Dropout(shape.dropout)
        for weight in self.parameters():
            if weight.ndim > 1:
                nn.init.xavier_uniform_(weight)

    def forward(self, x: Tensor, position: Tensor | None = None, style: Tensor | None = None) -> Tensor:
        for attention, norm in zip(self.attentions, self.norms, strict=False):
            query = x if position is None else x + position
            attended = attention(query, query, x) if style is None else attention(query, style, style)
            x = norm(x + self.drop(attended))
        return self.norms[-1](x + self.drop(self.linear2(self.drop(self.linear1(x).relu()))))


class Transformer(nn.Module):
    """The patch embedding, the content and style encoders, and the decoder."""

    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.embedding, self.new_ps = (
            nn.Conv2d(3, shape.width, PATCH_SIZE, PATCH_SIZE),
            nn.Conv2d(shape.width, shape.width, 1),
        )
        self.encoder_c, self.encoder_s, self.decoder = (
            nn.ModuleList(TransformerLayer(shape, attention_count) for _ in range(shape.layers))
            for attention_count in (1, 1, 2)
        )
        self.norm = nn.LayerNorm(shape.width)

    def embed(self, images: Tensor) -> Tensor:
        """Return the token map of (B, 3, H, W) images, whose H and W are multiples of `PATCH_SIZE`."""
        return self.embedding(images).permute(0, 2, 3, 1)

    def encode_content(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the encoded content, and its scale-invariant content-aware positional encoding (CAPE)."""
        coarse = self.new_ps(pool_adaptively(tokens, CAPE_SIDE_LENGTH).permute(0, 3, 1, 2))
        position = F.interpolate(coarse, tokens.shape[1:3], mode="bilinear").permute(0, 2, 3, 1)
        for layer in self.encoder_c:
            tokens = layer(tokens, position)
        return tokens, position

    def encode_style(self, tokens: Tensor) -> Tensor:
        for layer in self.encoder_s:
            tokens = layer(tokens)
        return tokens

    def decode(self, content: Tensor, position: Tensor, style: Tensor) -> Tensor:
        """Return the input of the convolutional decoder, as (B, width, rows, columns)."""
        for layer in self.decoder:
            content = layer(content, position, style)
        return self.norm(content).permute(0, 3, 1, 2)
