userData: |
  [settings]
  motd = "hello"

  [[settings.container-registry.mirrors]]
  registry = "docker.io"
  endpoint = ["https://mirror.example.com"]
