"""Splits and labels from relative paths, which the directory and zip layouts share."""
