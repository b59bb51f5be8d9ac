"""The band model and its training. Its layers are in `freq_styletransfer.networks`."""
