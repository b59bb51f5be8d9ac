"""`python -m benchmarks gpu`: correctness checks and timings of the CUDA path, each stage in its own process."""
