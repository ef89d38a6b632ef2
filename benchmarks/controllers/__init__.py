"""One controller, written for each way of running it: it keeps a ConfigMap and a status for each Greeting."""
