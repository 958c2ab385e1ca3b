package marks

// What is on a Node during an instance refresh.
const (
	// LabelRefresh holds the Node's role, old or new. It is there only if we have set that role's mark.
	LabelRefresh = "node-drainer/refresh"
	// AnnotationRefresh holds a RefreshOwner.
	AnnotationRefresh = "node-drainer/refresh-by"
	// TaintOld has the prefix that keeps the cluster-autoscaler from copying it to its picture of a new Node.
	TaintOld = "status-taint.cluster-autoscaler.kubernetes.io/node-drainer-refresh"
	// AnnotationKept is the cluster-autoscaler's own. Without it, that removes a new Node that is still empty.
	AnnotationKept = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
)

// RefreshOwner says whose a Node's refresh marks are. If it cannot be read, any stack may remove them.
type RefreshOwner struct {
	Version      int    `json:"version"`
	StateMachine string `json:"stateMachine"`
	Group        string `json:"group"`
}
