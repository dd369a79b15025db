"""Options that several jobs share, and the parts from which a job declares its own."""
