# muster starts this program when a plan uses its actions. Build it first: go build -o muster-example .
workers: [./muster-example]

example:
  dir: greetings
