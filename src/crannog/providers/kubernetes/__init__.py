"""Pods as the API server knows them."""
