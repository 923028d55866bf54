apiVersion: purlin.dev/v1alpha1
kind: NodeClass
metadata: {name: default}
spec:
  amiSelectorTerms: [{alias: al2023@latest}]
  role: purlin-node
  subnetSelectorTerms: [{tags: {purlin.dev/discovery: demo}}]
  securityGroupSelectorTerms: [{tags: {purlin.dev/discovery: demo}}]
---
apiVersion: purlin.dev/v1alpha1
kind: NodeClass
metadata: {name: batch}
spec:
  amiSelectorTerms: [{alias: al2023@latest}]
  role: purlin-node
  subnetSelectorTerms: [{tags: {purlin.dev/discovery: demo}}]
  securityGroupSelectorTerms: [{tags: {purlin.dev/discovery: demo}}]
---
apiVersion: purlin.dev/v1alpha1
kind: NodePool
metadata: {name: general}
spec:
  limits: {cpu: "400"}
  disruption:
    consolidateAfter: 10s
    budgets: [{nodes: "2"}]
  template:
    spec:
      nodeClassRef: {name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r, g]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["3"]}
        - {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a, us-east-1b, us-east-1c]}
---
apiVersion: purlin.dev/v1alpha1
kind: NodePool
metadata: {name: batch}
spec:
  disruption:
    consolidationPolicy: WhenEmpty
    consolidateAfter: 3s
    budgets: [{nodes: 100%}]
  template:
    spec:
      nodeClassRef: {name: batch}
      taints: [{key: dedicated, value: batch, effect: NoSchedule}]
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["5"]}
        - {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a, us-east-1b, us-east-1c]}
---
apiVersion: purlin.dev/v1alpha1
kind: NodePool
metadata: {name: payments}
spec:
  disruption: {consolidateAfter: 3s}
  template:
    spec:
      nodeClassRef: {name: default}
      taints: [{key: dedicated, value: payments, effect: NoSchedule}]
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m6i, m7i]}
        - {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a, us-east-1b, us-east-1c]}
---
apiVersion: purlin.dev/v1alpha1
kind: NodePolicy
metadata: {name: current-generations}
spec:
  mode: DryRun
  rego: |
    package purlin.placement

    deny contains "types older than generation 7 are being phased out" if input.offering.generation < 7
