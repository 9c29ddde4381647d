"""A server's tenants and members, how they sign in, and what they did."""
