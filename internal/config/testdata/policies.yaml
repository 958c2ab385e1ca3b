clusters:
  - name: prod
  - name: lab
drain:
  timeout: 30m
  replaceFirst: true
loadBalancers:
  targetGroups: [web]
steps:
  afterDrain:
    - name: upload
      function: upload-logs
      timeout: 5m
      onFailure: continue
policies:
  - name: databases
    match:
      cluster: prod
      group: db-*
    drain:
      timeout: 1d
      maxConcurrent: 1
  - match:
      tag: team=batch
    drain:
      keepServing: 0s
      replaceFirst: false
    loadBalancers:
      targetGroups: []
    steps:
      afterDrain: []
  - match:
      cluster: lab
    events:
      rebalance: drain
