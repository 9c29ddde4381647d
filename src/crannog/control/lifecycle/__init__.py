"""A sandbox's states, and what moves it between them."""
