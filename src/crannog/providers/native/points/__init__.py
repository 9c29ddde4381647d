"""Restore points of host directories. All but `shelf` runs in a job that is confined to the directory."""
