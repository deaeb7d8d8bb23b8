d: first
c: cloud
