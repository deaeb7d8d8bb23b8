classes: [web]
parameters:
  _param:
    version: 1
