"""What the clock sets off: the tick, the heartbeat's watchdog, and the handler of each due item."""
