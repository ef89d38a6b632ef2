apiVersion: example.com/v1
kind: Site
metadata:
  name: shop
spec:
  host: shop.example.com
  image: nginx:1.27
  authority: customers
