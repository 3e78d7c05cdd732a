"""Which model is served: promotions, canaries, and fitting the next one."""
