"""The process inside each sandbox that runs commands and moves files. Standard library only."""
