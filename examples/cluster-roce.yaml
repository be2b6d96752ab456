# An OpenShift cluster with one RoCE rail on SR-IOV. See docs/cluster-setup.md.
platform: openshift
openshift_ai: "2.25"
nodes: 3
namespaces: [default]       # where jobs run
fabric: roce
mode: sriov
blocked_modules: [irdma]    # Intel's RDMA driver keeps NVIDIA's from loading
nic_driver_env: {CREATE_IFNAMES_UDEV: true, UNLOAD_STORAGE_MODULES: true}
rails:
  - name: network-port-1    # jobs say: --network network-port-1
    port: ens3f0np0
    resource: port1
    subnet: 192.168.1.0/24
    exclude: [192.168.1.1, 192.168.1.2, 192.168.1.254]
