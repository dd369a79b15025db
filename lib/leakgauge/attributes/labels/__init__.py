"""Which labels the attack may learn from, and which are hidden to score it."""
