"""A support desk whose refunds wait for people. `make desk` starts it."""
