# Two half-empty nodes and their pods, as purlin snapshot would save them.
#
#   purlin plan -f examples/repack.yaml --repack
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: ip-10-0-1-7
      labels: {node.kubernetes.io/instance-type: m5.2xlarge, topology.kubernetes.io/zone: us-east-1a}
    status:
      allocatable: {cpu: 7910m, memory: 29317Mi, pods: "58"}
  - apiVersion: v1
    kind: Node
    metadata:
      name: ip-10-0-2-9
      labels: {node.kubernetes.io/instance-type: m5.2xlarge, topology.kubernetes.io/zone: us-east-1b}
    status:
      allocatable: {cpu: 7910m, memory: 29317Mi, pods: "58"}
  - apiVersion: v1
    kind: Pod
    metadata: {name: web-5d8f7-kq2xv}
    spec:
      nodeName: ip-10-0-1-7
      containers: &web
        - name: web
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 2500m, memory: 4Gi}
  - apiVersion: v1
    kind: Pod
    metadata: {name: web-5d8f7-m7tzc}
    spec:
      nodeName: ip-10-0-1-7
      containers: *web
  - apiVersion: v1
    kind: Pod
    metadata: {name: web-5d8f7-w4hb9}
    spec:
      nodeName: ip-10-0-2-9
      containers: *web
