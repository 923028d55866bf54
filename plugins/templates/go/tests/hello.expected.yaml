node:
  labels:
    example.com/motd: v1
userData: |
  MIME-Version: 1.0
  Content-Type: multipart/mixed; boundary="//"

  --//
  Content-Type: text/x-shellscript; charset="us-ascii"

  #!/bin/bash
  echo 'from the class'

  --//
  Content-Type: text/x-shellscript; charset="us-ascii"

  #!/bin/bash
  printf '%s\n' 'It'\''s a Purlin node' > /etc/motd

  --//--
