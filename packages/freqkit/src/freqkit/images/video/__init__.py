"""Videos and animations. `clips` is the entry point; `decoding` and `encoding` need PyAV."""
