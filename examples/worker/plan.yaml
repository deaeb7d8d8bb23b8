name: greetings
targets:
  web: ["web[1:3]"]
stages:
  - name: greet
    action: example.greet
    targets: web
    with:
      greeting: Hello
  - name: greeted
    action: example.wait
    targets: web
