"""The layers of AdaIN, of StyTr2, which shares AdaIN's VGG and decoder, and of the band model."""
