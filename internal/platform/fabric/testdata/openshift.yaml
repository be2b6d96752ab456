# A fresh OpenShift cluster with two GPU nodes, as its own operators report it.
{apiVersion: v1, kind: Namespace, metadata: {name: openshift-cluster-node-tuning-operator}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: openshift-operators}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: openshift-marketplace}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: openshift-sriov-network-operator}}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata: {name: worker}
spec: {configuration: {name: rendered-old}}
status: {configuration: {name: rendered-old}, machineCount: 2, updatedMachineCount: 2}
---
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: gpu-1
    labels: &labels
      feature.node.kubernetes.io/network-sriov.capable: "true"
      feature.node.kubernetes.io/pci-10de.present: "true"
      feature.node.kubernetes.io/pci-15b3.present: "true"
  status: &status
    allocatable: {cpu: "64", nvidia.com/gpu: "8"}
    addresses: [{type: InternalIP, address: 192.168.1.77}]
    conditions: [{type: Ready, status: "True"}]
- {apiVersion: v1, kind: Node, metadata: {name: gpu-2, labels: *labels}, status: *status}
- apiVersion: sriovnetwork.openshift.io/v1
  kind: SriovNetworkNodeState
  metadata: {name: gpu-1, namespace: openshift-sriov-network-operator}
  status: &ports
    syncStatus: Succeeded
    interfaces:
    - {name: eno1, pciAddress: a, vendor: "8086", driver: ice, linkSpeed: 25000 Mb/s}
    - {name: ens3f0np0, pciAddress: b, vendor: 15b3, linkType: ETH, linkSpeed: 200000 Mb/s, totalvfs: 16}
    - {name: ens3f1np1, pciAddress: c, vendor: 15b3, linkType: ETH, linkSpeed: -1 Mb/s}
    - {name: ib0, pciAddress: d, vendor: 15b3, linkType: IB, linkSpeed: 400000 Mb/s, totalvfs: 4}
- apiVersion: sriovnetwork.openshift.io/v1
  kind: SriovNetworkNodeState
  metadata: {name: gpu-2, namespace: openshift-sriov-network-operator}
  status: *ports
