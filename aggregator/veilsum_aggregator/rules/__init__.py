"""Rules: which updates count, decided from their scores."""
