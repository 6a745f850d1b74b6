"""What a worker does with each kind of activity, as a list of steps that ends in an `Answer`."""
