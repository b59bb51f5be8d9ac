"""The encoder, the discriminator and its augmentation. The generator is in `freqkit.stylegan2`."""
