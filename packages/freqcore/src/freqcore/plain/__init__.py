"""Plain PyTorch definitions of the operations that have a Triton kernel. They import no fast path."""
