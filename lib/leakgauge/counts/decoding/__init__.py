"""Decoders, which find bits from noisy sums. recover and reconstruct share them."""
