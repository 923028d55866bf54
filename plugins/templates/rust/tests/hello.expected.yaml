node:
  labels:
    example.com/motd: v1
userData: |
  MIME-Version: 1.0
  Content-Type: multipart/mixed; boundary="plugin"

  --plugin
  Content-Type: text/plain

  #!/bin/bash
  echo 'from the class'

  --plugin
  Content-Type: text/plain

  #!/bin/bash
  printf '%s\n' 'It'\''s a Purlin node' > /etc/motd

  --plugin--
