"""Environment files: `sbxenv.yaml`, read as Docker Sandboxes reads it, and not trusted."""
