"""A run's life: whether it starts, what it waits for and spends, and how each attempt ends."""
