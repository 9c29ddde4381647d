"""Every feature through every interface, on large inputs."""
