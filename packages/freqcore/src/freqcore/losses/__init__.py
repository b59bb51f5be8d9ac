"""Stateless losses between images, with the calling convention of PyTorch's losses."""
