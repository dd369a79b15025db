"""The other implementations that the benchmarks compare with."""
