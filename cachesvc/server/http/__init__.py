"""Connections, requests and responses, whatever they are about."""
