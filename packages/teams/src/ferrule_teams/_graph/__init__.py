"""State graphs. `graph` is the interface, `execution` takes the steps, and `nodes` runs each kind of node."""
