# Reboot a worker whose network is at fault. Untested against medik8s.
apiVersion: remediation.medik8s.io/v1alpha1
kind: NodeHealthCheck
metadata: {name: workers-network}
spec:
  minHealthy: 80%
  selector:
    matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}]
  remediationTemplate:
    apiVersion: self-node-remediation.medik8s.io/v1alpha1
    kind: SelfNodeRemediationTemplate
    namespace: self-node-remediation
    name: self-node-remediation-automatic-strategy-template
  unhealthyConditions:
    - {type: NodeNetworkProblem, status: "True", duration: 5m}
