"""The recover job: from published counts to each user's bit."""
