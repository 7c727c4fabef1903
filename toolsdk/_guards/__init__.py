"""Guards. Each declares and checks itself, as a subclass of one of the two classes in `base`."""
