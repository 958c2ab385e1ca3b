package scene

import "fmt"

const nodeClaims = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodeclaims.karpenter.sh}
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodeClaim, plural: nodeclaims}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`

const nodeClaim = `apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata: {name: %s}
status: {nodeName: %[1]s, conditions: [{type: Drifted, status: "%s"}]}`

// KarpentersNode adds a node with Karpenter's label and a NodeClaim. No controller acts on either.
func (s *Scene) KarpentersNode(name string, drifted bool) Node {
	s.t.Helper()
	s.Apply(nodeClaims)
	node := s.Node(name, Ungrouped(), NodeLabel("karpenter.sh/nodepool", "default"))
	claim := fmt.Appendf(nil, nodeClaim, node.Name, map[bool]string{true: "True", false: "False"}[drifted])
	s.Eventually("the API server takes a NodeClaim", func() bool { return s.Cluster.Apply(s.ctx, claim) == nil })
	return node
}
