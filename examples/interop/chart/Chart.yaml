apiVersion: v2
name: shop
description: An operator's chart that knows nothing of cachesvc, with the habits of real ones.
version: 1.0.0
