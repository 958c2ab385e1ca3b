# Two clusters, and a value other than the default in most sections.
clusters:
  - name: prod
  - name: lab
    kubeconfigSecret: lab/kubeconfig
drain:
  timeout: 1h30m
  onTimeout: force
  maxConcurrent: 25
  waitForJobs: true
loadBalancers:
  search: false
  targetGroups:
    - web
events:
  rebalance: cordon
hooks:
  groups:
    - workers a
  tag: team=shop
