"""Profiles, with their setups and services."""
