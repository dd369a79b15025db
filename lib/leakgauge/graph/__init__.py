"""A graph in chunks of users, its store, the sparse product, propagation and the generator."""
