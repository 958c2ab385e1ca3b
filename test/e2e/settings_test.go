package e2e

import (
	"github.com/nodedrainer/node-drainer/test/scene"
)

const (
	// twoClusters needs addStoredCluster before a sweep or the doctor runs.
	twoClusters = "clusters: [{name: sandbox}, {name: stored, kubeconfigSecret: kubeconfig}]\n"
	observeMode = twoClusters + "mode: observe"
)

// Each distinct text costs a synthesis, so the tests share these.
var (
	impatient = scene.Settings("drain: {timeout: 5s}")
	shortHook = scene.Settings("{hooks: {heartbeatTimeout: 30s}, drain: {maxConcurrent: 1}}")
	forcing   = scene.Settings("drain: {timeout: 5s, onTimeout: force, waitForJobs: true}")
	leading   = scene.Settings("{drain: {timeout: 5s, onTimeout: abandon}, loadBalancers: {leadTime: 6s}}")
	briefHold = scene.Settings("drain: {timeout: 3s, holdFor: 15s}")
	launching = scene.Settings("{launch: {enabled: true, timeout: 45s}, hooks: {managedNodeGroups: true}}")
	heedless  = scene.Settings("drain: {keepServing: 0s}")
	briefKeep = scene.Settings("drain: {keepServing: 8s, timeout: 3s}")
	replacing = scene.Settings("drain: {replaceFirst: true, timeout: 20s}")
	rolling   = scene.Settings("{launch: {enabled: true}, drain: {replaceFirst: true}}")
	theirHook = scene.Settings("hooks: {name: terraform}")
	observing = scene.Settings(observeMode)
	stepping  = scene.Settings(twoClusters + `
hooks: {heartbeatTimeout: 30s}
steps:
  beforeEviction: [{name: consul, function: consul, timeout: 5m}]
  afterDrain: [{name: upload, function: upload, timeout: 20s, onFailure: continue}]
policies:
  - name: silenced
    match: {group: quiet-*}
    steps: {beforeEviction: [{name: silence, function: silence}], afterDrain: []}
  - name: batch
    match: {tag: team=batch}
    drain: {timeout: 5s, onTimeout: force}
    events: {rebalance: drain}
    steps: {beforeEviction: [], afterDrain: []}`)
	bounded = scene.Settings(`
drain: {stuckAfter: 3s, honorSafeToEvict: true, waitForJobs: true}
volumes: {maxWait: 4s}
loadBalancers: {maxWait: 30s, targetGroups: [listed], classic: [listed-classic]}
events: {restoreAfter: 1s, deleteNode: false}
notify: {webhookSecret: slack, blockedAfter: 2s}`)
)
