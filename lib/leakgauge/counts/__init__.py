"""Bits from noisy subset sums: query designs, defenses, decoders and density evolution."""
