"""StyleGAN 1, the encoder and VGG-16. StyleGAN2 is in `freqkit`."""
