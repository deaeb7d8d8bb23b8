# What the three servers have in common.
parameters:
  role: web
