"""Decoders, which find bits from noisy counts. The jobs `recover` and `reconstruct` share them."""
