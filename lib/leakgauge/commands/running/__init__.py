"""What happens around every job: its launch, result folder, summary and gate."""
