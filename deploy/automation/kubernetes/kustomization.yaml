# The DaemonSet, with a hook that cordons a node which sends a pause storm:
#     kubectl apply -k deploy/automation/kubernetes
namespace: kube-system
resources: [daemonset.yaml]
