"""The places where sandboxes run, and the choice among them."""
