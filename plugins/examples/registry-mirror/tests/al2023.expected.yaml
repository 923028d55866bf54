userData: |
  MIME-Version: 1.0
  Content-Type: multipart/mixed; boundary="//"

  --//
  Content-Type: text/cloud-config; charset="us-ascii"

  #cloud-config
  packages: [jq]

  --//
  Content-Type: text/x-shellscript; charset="us-ascii"

  #!/bin/bash
  set -e
  mkdir -p /etc/containerd/certs.d/docker.io
  cat > /etc/containerd/certs.d/docker.io/hosts.toml <<'TOML'
  [host."https://mirror.example.com"]
  capabilities = ["pull", "resolve"]
  TOML

  --//--
