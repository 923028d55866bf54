error: 'config.mirrors: "docker.io" must be a registry''s host, and ["$(reboot)"]
  a list of URLs'
