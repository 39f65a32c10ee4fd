## criscope's configuration. Every key is optional, and this file means the same as none.
## A line with one # is an example: remove the # and the space after it to use it.

## The runtime's socket. Default: the one that is found.
# runtimeEndpoint: unix:///run/containerd/containerd.sock
## Credentials for the API server. Default: kubelet's own.
# kubeconfig: /etc/kubernetes/kubelet.conf
## Default: the node that those credentials belong to.
# nodeName: node-1
## Tells this cluster's spans from those of others. Default: none.
# clusterId: prod-eu-1

metrics:
  listen: "127.0.0.1:9753"    # ":9753" for every IPv4 address, "" for none

tracing:
  enabled: true
  maxAnnotationAge: 1h        # an older traceparent annotation is not followed
  sampleRatio: 1.0            # the share of traces to export, from 0 to 1
  slowCall: 5s                # a call that takes longer counts as slow
  exporters:                  # at most 8
    # - protocol: otlp-grpc   # or otlp-http, or zipkin
    #   endpoint: https://collector.example:4317
    #   headers: {Authorization: Bearer TOKEN}
    #   timeout: 10s
    #   tls:
    #     caFile: /etc/criscope/ca.pem
    #     certFile: /etc/criscope/client.pem
    #     keyFile: /etc/criscope/client-key.pem

sandboxChecks:
  enabled: true
  interval: 5m
  pluginTimeout: 10s          # for one run of a CNI plugin
  cniCacheDir: /var/lib/cni
  cniBinDirs: []              # empty: the runtime's own
  action: report              # or recreate
  unhealthyThreshold: 30%     # the share of broken sandboxes that is the node's problem
  nodeCondition: true         # whether to write SandboxNetworkProblem

gracePeriods:
  enabled: true               # whether pods keep their grace periods at a reboot
  max: 10m                    # the longest that one container can hold a reboot up

earlyPodIP:
  mode: auto                  # for pods with a postStart hook; or always, or never

## Overrides for the pods of a RuntimeClass handler.
runtimeHandlers:
  # kata:
  #   sandboxChecks:
  #     enabled: true
  #     action: report
  #     hostSideOnly: true    # check only the host's side of the pod's network
  #   gracePeriods:
  #     enabled: false
  #   earlyPodIP:
  #     mode: never
