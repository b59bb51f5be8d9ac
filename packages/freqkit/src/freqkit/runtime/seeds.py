"""Seeds that are derived from keys, so that no generator state has to be saved or synchronized."""

import hashlib
import secrets

from freqkit.config import Seed, validate_value


def derive_seed(*keys: int | str) -> int:
    """Return a 63-bit seed that depends on `keys` alone, in every process and release."""
    digest = hashlib.blake2b("\0".join(map(str, keys)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def resolve_seed(seed: int | None) -> int:
    """Return `seed` as an `int`, or for None a random seed, without advancing any global generator."""
    return secrets.randbits(63) if seed is None else validate_value("seed", seed, Seed)
