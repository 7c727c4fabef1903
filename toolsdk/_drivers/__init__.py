"""Run the same steps by blocking or by awaiting."""
