"""The worker and its supervisor: starting, limiting, rolling back and ending them."""
