# Every key but mode, which would leave out most of the stack, and none at its default.
# The linters and the template tests synthesize this.
clusters:
  - name: prod
  - name: staging
  - name: legacy
    access: aws-auth
  - name: kops.example.com
    access: iam-authenticator
    endpoint: https://api.kops.example.com
    clusterId: kops
    ca: |
      -----BEGIN CERTIFICATE-----
      MIIBezCCASGgAwIBAgIUB+4oiHKntkmojfv6XYBJDjmYKqAwCgYIKoZIzj0EAwIw
      EjEQMA4GA1UEAwwHZXhhbXBsZTAgFw0yNjEyMjUxMDExMDhaGA8yMTI2MTIwMTEw
      MTEwOFowEjEQMA4GA1UEAwwHZXhhbXBsZTBZMBMGByqGSM49AgEGCCqGSM49AwEH
      A0IABMMPPXsZkWMEy1+2fwPCvyh/Z+dhR7GGtho1hQanVI+tCtzrLUQhHIYx83nx
      52GGCs/pVoSggTwDYdyWHO0g9QSjUzBRMB0GA1UdDgQWBBSlpD6nT1cZoYfSHowE
      bK4Fxl70ojAfBgNVHSMEGDAWgBSlpD6nT1cZoYfSHowEbK4Fxl70ojAPBgNVHRMB
      Af8EBTADAQH/MAoGCCqGSM49BAMCA0gAMEUCIB+KZeWwiQHWq/k2F17tWr418Q0H
      v1J2v+xRjseU0tZ2AiEAkLFhLojDV7CGnGX3kdBFQYpvEl+4KfgtYew1AWL02Gc=
      -----END CERTIFICATE-----
  - name: lab
    access: kubeconfig
    kubeconfigSecret: lab/kubeconfig
discoverClusters: true
clusterRoleArn: arn:aws:iam::123456789012:role/platform/drainer
network:
  subnets: [subnet-0123456789abcdef0, subnet-0123456789abcdef1]
  securityGroups: [sg-0123456789abcdef0]
drain:
  timeout: 30m
  onTimeout: force
  holdFor: 4h
  maxConcurrent: 5
  stuckAfter: 2m
  keepServing: 5m
  replaceFirst: false
  outOfRotation: false
  proxyLag: 5s
  honorSafeToEvict: true
  waitForJobs: false
  waitForJobsOnNotice: true
  discardLocalData: true
  alarms: [checkout-errors]
  windows:
    - {days: [Sat, Sun], from: "22:00", to: "05:00", timezone: Europe/Berlin}
volumes:
  maxWait: 3m
loadBalancers:
  search: false
  targetGroups: [ingress]
  classic: [legacy-web]
  leadTime: 15s
  maxWait: 10m
  albLag: 20s
  nlbLag: 3m
events:
  termination: taint
  spot: taint
  capacityReservation: cordon
  rebalance: drain
  stateChange: ignore
  maintenance: cordon
  maintenanceLeadTime: 2h
  restoreAfter: 30m
  deleteNode: false
steps:
  beforeEviction:
    - {name: consul, function: leave-consul, timeout: 2m, onFailure: continue}
  afterDrain:
    - {name: upload, function: "arn:aws-cn:lambda:cn-north-1:123456789012:function:upload:live", timeout: 5m, onFailure: continue}
policies:
  - name: databases
    match: {cluster: prod, group: db-*, tag: tier=data}
    drain: {timeout: 2h, maxConcurrent: 1}
    volumes: {maxWait: 10m}
    loadBalancers: {targetGroups: []}
    events: {rebalance: ignore}
    steps: {afterDrain: []}
hooks:
  name: managed-by-terraform
  heartbeatTimeout: 10m
  groups: [workers]
  tag: team=shop
  managedNodeGroups: true
launch:
  enabled: true
  timeout: 20m
refresh:
  markNodes: false
  onFailure: continue
campaigns:
  allow: [reboot, run, terminate]
  nodeRoles: ["arn:aws-cn:iam::123456789012:role/nodes-*"]
notify:
  webhookSecret: slack/webhook
  blockedAfter: 10m
existing:
  accessEntries: [staging]
  ingressRules: [staging]
  logGroups: [stateMachines]
logRetentionDays: 90
