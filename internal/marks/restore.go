package marks

// RestoreOrder asks the restore function to return one instance's Node to service now.
type RestoreOrder struct {
	InstanceID string `json:"instanceId"`
}

// Restored is its answer.
type Restored struct {
	Cluster string `json:"cluster,omitempty"`
	Node    string `json:"node,omitempty"`
	// InService says that the Node is schedulable and has none of our marks. Finding says why not, or what was done.
	InService bool   `json:"inService"`
	Finding   string `json:"finding"`
}
