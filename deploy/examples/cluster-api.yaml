# In the management cluster: replace a machine whose network is at fault. Untested against Cluster API.
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineHealthCheck
metadata: {name: workers-network}
spec:
  clusterName: my-cluster
  selector:
    matchLabels: {cluster.x-k8s.io/deployment-name: workers}
  maxUnhealthy: 20%
  unhealthyConditions:
    - {type: NodeNetworkProblem, status: "True", timeout: 5m}
