"""Serves published ports under the preview domain, on the same listener as the API."""
