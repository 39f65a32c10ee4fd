apiVersion: v2
name: criscope
description: Probes the cluster network across nodes and names what is at fault; optionally installs the CRI shim
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
