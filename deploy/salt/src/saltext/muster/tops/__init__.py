"""Master tops."""
