compute:
  hosts:
    cmp1:
