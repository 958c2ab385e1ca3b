package scene

import (
	"slices"

	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
)

// Pods returns the record of every pod of a workload, or with "" of the scene, past ones too. It
// comes from a watch, and so may be a moment behind.
func (s *Scene) Pods(app string) []cluster.PodLife {
	return slices.DeleteFunc(s.pods.Lives(), func(pod cluster.PodLife) bool { return app != "" && pod.Labels[appLabel] != app })
}

// PodsOn is Pods for one node.
func (s *Scene) PodsOn(node Node, app string) []cluster.PodLife {
	return slices.DeleteFunc(s.Pods(app), func(pod cluster.PodLife) bool { return pod.Node != node.Name })
}

// Gone waits until every pod that a workload had on a node has vanished, and returns their records.
func (s *Scene) Gone(node Node, app string) (pods []cluster.PodLife) {
	s.t.Helper()
	s.Eventually("the pods of "+app+" have left "+node.Name, func() bool {
		pods = s.PodsOn(node, app)
		return len(pods) > 0 && !slices.ContainsFunc(pods, func(pod cluster.PodLife) bool { return pod.Gone.IsZero() })
	})
	return pods
}

// ReadyPods counts a workload's ready pods.
func (s *Scene) ReadyPods(app string) int {
	return len(slices.DeleteFunc(s.Pods(app), func(pod cluster.PodLife) bool { return !pod.Ready }))
}

// LowestReady starts counting a workload's ready pods. The function that it returns gives the
// lowest count since.
func (s *Scene) LowestReady(app string) func() int {
	return s.pods.LowestReady(map[string]string{appLabel: app})
}

// Audit returns the requests that the scene's stacks made of its cluster.
func (s *Scene) Audit() []cluster.AuditEntry {
	s.t.Helper()
	entries, err := s.Sandbox.Audit()
	s.Check(err)
	return entries
}

// Requests is Audit for one verb on one resource, such as create on pods/eviction.
func (s *Scene) Requests(verb, resource string) []cluster.AuditEntry {
	s.t.Helper()
	return slices.DeleteFunc(s.Audit(), func(e cluster.AuditEntry) bool { return e.Verb != verb || resourceOf(e) != resource })
}

func resourceOf(e cluster.AuditEntry) string {
	if e.Subresource == "" {
		return e.Resource
	}
	return e.Resource + "/" + e.Subresource
}

// Hook waits until a hook has fired for a node's instance, and returns the latest such action.
func (s *Scene) Hook(node Node) account.LifecycleAction {
	s.t.Helper()
	var actions []account.LifecycleAction
	s.Eventually("a hook fires for "+node.InstanceID, func() bool {
		actions = s.Account.LifecycleActions(node.InstanceID)
		return len(actions) > 0
	})
	return actions[len(actions)-1]
}

// Logs returns the lines that the account's functions have printed.
func (s *Scene) Logs() []account.LogEvent {
	var lines []account.LogEvent
	read := map[string]bool{}
	for _, function := range s.Lambda.Functions() {
		if !read[function.LogGroup] {
			read[function.LogGroup] = true
			lines = append(lines, s.Account.Logs(function.LogGroup)...)
		}
	}
	return lines
}
