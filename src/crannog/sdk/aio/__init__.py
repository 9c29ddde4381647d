"""The asynchronous SDK. The synchronous one is generated from it: run scripts/generate-sync."""
