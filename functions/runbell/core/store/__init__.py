"""What all the core shares: the engine, the stored records and their keys, due times and the outbox."""
