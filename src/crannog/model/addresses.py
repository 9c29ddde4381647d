"""The addresses that every sandbox sees. Providers route them; the gateway answers on them."""

# The range is reserved for benchmarking (RFC 2544), so no real host is hidden by it.
SYNTHETIC_NETWORK = "198.18.0.0/15"
SANDBOX_ADDRESS = "198.18.0.1"
RESOLVER_ADDRESS = "198.18.0.2"
FIRST_SYNTHETIC_ADDRESS = "198.18.1.1"

# Traffic is redirected to it. Nothing has used port 1 for decades, so no workload will miss it.
GATEWAY_PORT = 1
OWN_PORTS = (GATEWAY_PORT, 2)  # The second is a pod's warden's.
