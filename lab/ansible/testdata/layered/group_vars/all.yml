a: all
d: all
