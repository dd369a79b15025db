"""The graph store, its tiles, the propagation step and the generator."""
