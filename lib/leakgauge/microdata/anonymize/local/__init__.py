"""Local recoding, which generalises each class only as far as its own rows need."""
