"""An HTTP/1.1 client that does only what talking to one apiserver takes, on llhttp and OpenSSL.

A general one, aiohttp, took a third of a forwarded write's CPU, and 9 MiB to import.
"""
