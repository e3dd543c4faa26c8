# Mooring beside the cloud controller that EKS runs: see docs/guides/eks.md.
# Add image.repository, config.clusterID, config.aws.region and config.aws.vpcID.
config:
  provider: aws
  servicesOnly: true

# EKS has no control-plane Nodes, and its pod network does not wait for Mooring.
controlPlaneLabel: ""
hostNetwork: false

# Pods often cannot reach it, Fargate has none, and it would hand out the Node's role.
instanceMetadata: false

safeRollouts:
  # The AWS Load Balancer Controller's port, which the control plane may already reach.
  port: 9443
