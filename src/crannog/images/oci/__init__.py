"""OCI images: their formats, the registries and archives that hold them, and their layers on disk."""
