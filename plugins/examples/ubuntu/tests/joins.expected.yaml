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
  set -ex
  /etc/eks/bootstrap.sh 'prod' \
    --apiserver-endpoint 'https://prod.eks.example.com' \
    --b64-cluster-ca 'Q0EgYnVuZGxl' \
    --dns-cluster-ip '10.10.0.10' \
    --use-max-pods false \
    --kubelet-extra-args '--eviction-hard=memory.available<100Mi,nodefs.available<10%,nodefs.inodesFree<5% --kube-reserved=cpu=70m,ephemeral-storage=1Gi,memory=574Mi --max-pods=29 --node-labels=purlin.dev/nodepool=general --register-with-taints=purlin.dev/unregistered:NoSchedule'

  --plugin--
