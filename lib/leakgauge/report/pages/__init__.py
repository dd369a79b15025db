"""What each job's report says."""
