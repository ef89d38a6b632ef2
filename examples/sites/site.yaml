apiVersion: example.com/v1
kind: Site
metadata:
  name: shop
spec:
  host: shop.example.com
  secretName: shop-tls
