"""Record from inside a training framework. Each callback imports only its own framework."""
