"""Sandboxes' records: making, finding and following them."""
