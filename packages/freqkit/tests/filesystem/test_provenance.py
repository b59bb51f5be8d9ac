from pathlib import Path

import pytest

from freqkit.filesystem.provenance import redact_location


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("http://127.0.0.1:8000/g.pt?token=abc", "http://127.0.0.1:8000/g.pt"),
        ("https://user:p@ss@example.org/a/g.pt;session=1?key=a/b@c#part", "https://example.org/a/g.pt"),
        ("HTTPS://token@[::1]:80/g.pt#key", "HTTPS://[::1]:80/g.pt"),
        ("hf://datasets/owner/name@main/train.parquet", "hf://datasets/owner/name@main/train.parquet"),
        ("file:///home/alice/g.pt?x=1", "g.pt"),
        ("/home/alice/photos/", "photos"),
        (Path("/home/alice/g.pt"), "g.pt"),
        ("~alice/runs/first", "first"),
        ("../../home/alice/photos", "photos"),
        (r"C:\Users\alice\g.pt", "g.pt"),
        (r"\\server\share\alice\g.pt", "g.pt"),
        ("/", "."),
        ("runs/first", "runs/first"),
        ("owner/name", "owner/name"),
        ("", ""),
    ],
)
def test_redact_location(location, expected):
    assert redact_location(location) == expected
    assert redact_location(expected) == expected
