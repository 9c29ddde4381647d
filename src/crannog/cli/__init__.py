"""The `crannog` command."""
