"""The seam between the mathematics and the place where its arrays live."""
