"""Agents: how they are declared, installed, packaged and started."""
