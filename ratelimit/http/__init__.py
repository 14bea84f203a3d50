"""Web policy, written once for every adapter: rules, keys, headers and refusals."""
