apiVersion: v2
name: purlin
description: A Kubernetes node autoscaler for AWS that buys by price and explains itself
type: application
version: 0.1.0
appVersion: 0.1.0
# The CRDs' CEL rules use the IP library of 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [autoscaler, aws, ec2, eks]
