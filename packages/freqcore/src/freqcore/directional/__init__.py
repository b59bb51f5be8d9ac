"""The contourlet family. Images are periodic, except in the pyramid of the nonsubsampled transform."""
